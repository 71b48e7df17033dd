# The hooks run serially because each process would analyse the whole project.
- id: shardlint
  name: shardlint
  description: Find the bugs that hide on one device and appear on many.
  entry: shardlint --force-exclude
  language: python
  types_or: [python, jupyter, yaml, json, toml, shell, makefile, markdown]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: shardlint-fix
  name: shardlint --fix
  description: Apply shardlint's safe fixes, and report what remains.
  entry: shardlint --force-exclude --fix
  language: python
  types_or: [python, jupyter, yaml, json, toml, shell, makefile, markdown]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
