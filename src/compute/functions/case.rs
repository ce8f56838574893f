//! `lower` and `upper`. ASCII letters are changed last, in one pass over all rows.

use arrow::array::ArrayRef;

use super::call::Call;
use super::writer::TextWriter;

pub fn lower(call: &mut Call) -> ArrayRef {
    change_case(call, str::make_ascii_lowercase, |writer, text| {
        // The only letter whose lower case depends on its neighbours.
        if text.contains('Σ') {
            writer.push(&text.to_lowercase());
        } else {
            change_all_but_ascii(writer, text, char::to_lowercase);
        }
    })
}

pub fn upper(call: &mut Call) -> ArrayRef {
    change_case(call, str::make_ascii_uppercase, |writer, text| change_all_but_ascii(writer, text, char::to_uppercase))
}

fn change_case(call: &mut Call, of_ascii: fn(&mut str), of_others: impl Fn(&mut TextWriter, &str)) -> ArrayRef {
    let texts = call.texts(0);
    let mut writer = TextWriter::write_rows(call, texts.array.total_bytes_len(), |writer, row| {
        match texts.get(row) {
            text if text.is_ascii() => writer.push(text),
            text => of_others(writer, text),
        }
        Ok(())
    });
    of_ascii(writer.all_text());
    writer.finish()
}

fn change_all_but_ascii<I: Iterator<Item = char>>(writer: &mut TextWriter, text: &str, change: impl Fn(char) -> I) {
    let mut written = 0;
    for (start, letter) in text.char_indices().filter(|(_, letter)| !letter.is_ascii()) {
        writer.push(&text[written..start]);
        change(letter).for_each(|changed| writer.push(changed.encode_utf8(&mut [0; 4])));
        written = start + letter.len_utf8();
    }
    writer.push(&text[written..]);
}
