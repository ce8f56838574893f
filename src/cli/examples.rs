//! The examples at the end of each command's `--help`.

pub const TRQ: &str = r#"Examples:
  trq run report.trq --param day=2024-01-31
  trq run -e 'from csv("sales.csv") | group_by city | aggregate total = sum(amount)'
  trq explain report.trq

`trq COMMAND --help` has the flags of a command, and more examples."#;

pub const RUN: &str = r#"Examples:
  trq run report.trq --param day=2024-01-31
  trq run -e 'from csv("sales.csv") | group_by city | aggregate total = sum(amount)'
  trq run -e 'from jsonl("-") | filter status >= 500' --format jsonl < log.jsonl
  trq run -e 'from csv("logs/*.csv.gz") | into parquet("logs.parquet")'
  trq run words.trq --query top 10
  trq run words.trq --serve 8080"#;

pub const EXPLAIN: &str = "Examples:
  trq explain report.trq
  trq explain report.trq --trace
  trq explain report.trq --analyze
  trq explain report.trq --format dot > plan.dot";

pub const CHECK: &str = r#"Examples:
  trq check report.trq
  trq check words.trq --strict
  trq check -e 'from csv("sales.csv")'"#;

pub const TEST: &str = "Examples:
  trq test .
  trq test report.trq --update";

pub const DESCRIBE: &str = r#"Examples:
  trq describe sales.csv
  trq describe 'logs/*.csv.gz' --format jsonl
  trq describe 'csv("sales.csv", nulls: ["-"])'"#;

pub const LSP: &str = "An editor starts it: docs/editors.md has the settings for VS Code, Neovim and Helix.

Examples:
  trq lsp --stdio";

pub const QUERY: &str = "Examples:
  trq query words.trq top 10
  trq query words.trq total 'cat dog' --format jsonl";

pub const STATUS: &str = "Examples:
  trq status words.trq
  trq status words.trq --format json
  trq status words.trq --param store=other.db";

pub const RESET: &str = "Examples:
  trq reset words.trq
  trq reset words.trq --yes";

pub const REWIND: &str = "Examples:
  trq rewind clicks.trq 2024-01-31T10:00:00Z
  trq rewind clicks.trq 2024-01-31";

pub const FORGET: &str = "Examples:
  trq forget words.trq counts cow
  trq forget sales.trq totals Oslo 2024-01-31";

pub const FMT: &str = "Examples:
  trq fmt report.trq
  trq fmt --check *.trq
  trq fmt - < report.trq";

pub const COMPLETIONS: &str = "Examples:
  trq completions bash > ~/.local/share/bash-completion/completions/trq
  trq completions zsh > ~/.zfunc/_trq
  trq completions fish > ~/.config/fish/completions/trq.fish";
