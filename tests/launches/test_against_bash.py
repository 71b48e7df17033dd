"""The arguments that shardlint reads are those that bash and make really pass."""

import os
import shutil
import subprocess

import pytest

from .reading import arguments

STAND_IN = "#!/bin/sh\nshift\nfor word; do printf '%s\\037' \"$word\"; done\nprintf '\\036'\n"

SCRIPTS = [
    r"""python train.py a\ b 'c $D' "e \"f\" \$G \x" "" --h=i"j k"l m.n=[1,2] -1 1e-4""",
    'python train.py --a 1 \\\n    --b "x\\\ny" \\\n\t--c 3 # --d 4',
    'A=1; B="$A 2"; python train.py $B "$B" ${A}0 x$B"y" "$A $A" " ${A}"',
    'E=; python train.py $E "$E" ${E:-3} "${E-4}" ${U:-5 6} "${U:-7 8}" ${U:-${V:-9}}',
    ": ${N:=4}; python train.py $N $((N * 2 + 1)) $(( ($N + 3) / 2 )) $[N % 3] $((1 - N))",
    'N=3; python train.py $(expr $N + 1) `expr $N \\* 2` "$(echo $N)" $(basename a/b.yaml)',
    'O=(--a 1 "b c"\n # remark\n); O+=(d); E=()\n'
    'python train.py "${O[@]}" ${O[1]} "${E[@]}" ${#O[@]}',
    'O=" \\\n  --a 1\n  --b 2 "\nO+=" --c 3"\nO="$O --d"\npython train.py $O',
    'for n in 1 "2 3"; do for m in a b; do python train.py $n$m; done; done',
    "S=b; if [ $S = a ]; then N=1; elif [[ $S == b && 2 -gt 1 ]]; then N=2; else N=3; fi\n"
    "python train.py $N",
    'S=1; [ "$S" != 1 ] && S=2; [ ! -z "$S" ] || S=3; [ $S -eq 1 ] && S=4; python train.py $S',
    "S=7B; case $S in 1B|2B) N=1;; 7*) N=2;; *) N=3;; esac; python train.py $N",
    'go() { local n=$1; shift; python train.py $n "$@" $# ${2:-z}; }; go 1 "a b"; go 2 c d',
    'go() { python train.py "${@:2}" $4; }; go 1 2 3',
    "A=1; (A=2; python train.py $A); python train.py $A > /dev/stdout --b 2>&1 | cat",
    "A=1; A=2 python train.py $A; unset A; python train.py ${A:-3}",
    'C="python train.py --a \'b c\' \\$N"; N=2; eval $C; export N; bash -c "$C; $C"',
    'C="python train.py --a 1"; $C --b; env X=1 nice $C',
    "N=2; bash <<EOT\nM=3\npython train.py $N \\$M\nEOT",
    "python train.py caf\u00e9 --\u4e2d 8",
]

MAKEFILES = [
    "N ?= 8\nN ?= 9\nall:\n\t@python train.py --n $(N) ${N}x\n",
    "A = $(B) 1\nB := 2\nB += 3\nC := $(B)\nB = 4\nall:\n\t-python train.py $(A) \\\n\t  $(C)\n",
    "export E = 5 # remark\nPY = python\nall:\n\tfor n in 1 2; do $(PY) train.py $$n $$E; done\n",
]


def really(folder, command, name, text):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (folder / name).write_text(text, "utf-8")
    (folder / "python").write_text(STAND_IN)
    (folder / "python").chmod(0o755)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env={"PATH": path}, capture_output=True, check=True)
    return [call.split("\x1f")[:-1] for call in done.stdout.decode().split("\x1e")[:-1]]


@pytest.mark.parametrize("script", SCRIPTS)
def test_script(tmp_path, script):
    passed = really(tmp_path, ["bash", "run.sh"], "run.sh", script + "\n")
    assert passed and arguments({"run.sh": script}) == passed


@pytest.mark.parametrize("makefile", MAKEFILES)
def test_makefile(tmp_path, makefile):
    passed = really(tmp_path, ["make", "-s"], "Makefile", makefile)
    assert passed and arguments({"Makefile": makefile}) == passed
