# The hooks run serially because each process would analyse the whole project.
# They go by names, since pre-commit has no type for Slurm or gin. A file with no ending may be a
# Makefile or a Python script.
- id: shardlint
  name: shardlint
  description: Find the bugs that hide on one device and appear on many.
  entry: shardlint --force-exclude --skip-other-files
  language: python
  files: &files '(?i)(\.(py|ipynb|ya?ml|json|toml|gin|sh|bash|zsh|slurm|sbatch|slrm|job|pbs|lsf|mk|md|markdown)|(^|/)[^./]+)$'
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: shardlint-fix
  name: shardlint --fix
  description: Apply shardlint's safe fixes, and report what remains.
  entry: shardlint --force-exclude --skip-other-files --fix
  language: python
  files: *files
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
