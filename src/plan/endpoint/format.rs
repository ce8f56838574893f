//! What the compiler knows of each format. Reading and writing them is the job of `formats`, which it may not import.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Jsonl,
    Parquet,
    Arrow,
    Avro,
    Lines,
}

pub struct FormatProperties {
    /// What a program calls it.
    pub name: &'static str,
    /// What `format:` calls it, if a Kafka message can have it.
    pub message_name: Option<&'static str>,
    /// That of the files that trq names itself.
    pub extension: &'static str,
    /// Its own options, as a source and as a sink.
    pub read_options: &'static [&'static str],
    pub write_options: &'static [&'static str],
    /// Whether it has an encoding, and rows can be added to the end of a file.
    pub is_text: bool,
    /// Whether a scan can skip rows by a filter's conditions and a join's keys.
    pub takes_predicates: bool,
    pub fields: FieldOrigin,
}

/// Where a format's fields get their names.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldOrigin {
    /// It always has one field, a string.
    Fixed,
    /// From a line of text, which gives no types. As in a program, a name may differ in letter case.
    Header,
    /// Each row names its own, so a sample may lack some.
    EachRow,
    /// The file states their names and types.
    Schema,
}

impl FileFormat {
    pub const ALL: [FileFormat; 6] = [Self::Csv, Self::Jsonl, Self::Parquet, Self::Arrow, Self::Avro, Self::Lines];

    pub fn properties(self) -> FormatProperties {
        let columnar = |name, takes_predicates| FormatProperties {
            name,
            message_name: None,
            extension: name,
            read_options: &[],
            write_options: &[],
            is_text: false,
            takes_predicates,
            fields: FieldOrigin::Schema,
        };
        let text = |name, fields| FormatProperties {
            read_options: &["encoding"],
            is_text: true,
            fields,
            ..columnar(name, false)
        };
        match self {
            Self::Csv => FormatProperties {
                read_options: &[
                    "delimiter",
                    "quote",
                    "escape",
                    "header",
                    "skip",
                    "skip_last",
                    "nulls",
                    "decimal_comma",
                    "date_format",
                    "encoding",
                ],
                write_options: &["spreadsheet"],
                ..text("csv", FieldOrigin::Header)
            },
            Self::Jsonl => FormatProperties {
                message_name: Some("json"),
                read_options: &["encoding", "unknown"],
                ..text("jsonl", FieldOrigin::EachRow)
            },
            Self::Parquet => columnar("parquet", true),
            Self::Arrow => columnar("arrow", false),
            Self::Avro => FormatProperties { message_name: Some("avro"), ..columnar("avro", false) },
            Self::Lines => FormatProperties {
                message_name: Some("lines"),
                extension: "txt",
                read_options: &["encoding", "starts"],
                ..text("lines", FieldOrigin::Fixed)
            },
        }
    }

    pub fn named(name: &str) -> Option<FileFormat> {
        Self::ALL.into_iter().find(|format| format.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.properties().name
    }

    pub fn is_text(self) -> bool {
        self.properties().is_text
    }

    pub fn fields(self) -> FieldOrigin {
        self.properties().fields
    }
}
