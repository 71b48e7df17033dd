"""Which files that are not Python are listed, and which are opened."""

import codecs

import pytest

from shardlint.project.documents import MAX_DOCUMENT_BYTES, Documents
from shardlint.project.index import Index


@pytest.fixture
def index(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (tmp_path / "outside.yaml").write_text("size: 1\n")
    (root / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    (root / "data.json").write_bytes(b" " * (MAX_DOCUMENT_BYTES + 1))
    (root / "windows.yaml").write_bytes(codecs.BOM_UTF16_LE + "size: 6\r\n".encode("utf-16-le"))
    return Index({}, {}, documents=Documents(root=str(root), names=["a/b.yaml", "ab/c.yaml"]))


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("../outside.yaml", "it is outside the project"),
        ("link.yaml", "it links out of the project"),
        ("data.json", "it is larger than 1 MB"),
        ("absent.yaml", "there is no such file"),
    ],
)
def test_a_file_that_is_not_opened_says_why(index, path, problem):
    assert (index.document(path), index.document_problem(path)) == (None, problem)


def test_a_file_reads_the_same_however_it_is_saved(index):
    assert index.document("windows.yaml") == "size: 6\n"


def test_a_listing_is_of_one_folder_and_kind(index):
    assert index.documents("a", ".yaml") == ("a/b.yaml",)
    assert index.documents("", ".json") == ()
