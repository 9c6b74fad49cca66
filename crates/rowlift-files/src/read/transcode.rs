use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use rowlift_core::{Error, Result};

use crate::compression::Reader;

pub const ENCODING_FIX: &str = "name the file's encoding, as in --encoding windows-1252";

pub fn encoding_named(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::new(format!("{label:?} is not an encoding"))
            .fix("use a name such as utf-8, utf-16le, windows-1252, iso-8859-2 or shift_jis")
    })
}

/// Decodes by the byte order mark, else by `label`, else as UTF-8, which the parsers check cell by cell.
pub fn to_utf8(mut bytes: Reader, label: Option<&str>) -> Result<Reader> {
    let stated = label.map_or(Ok(UTF_8), encoding_named)?;
    let mut head = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut head)?;
    let (encoding, mark) = Encoding::for_bom(&head).unwrap_or((stated, 0));
    let rest = Cursor::new(head.split_off(mark)).chain(bytes);
    if encoding == UTF_8 {
        return Ok(Box::new(rest));
    }
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    let strict = Strict { input: BufReader::with_capacity(1 << 16, rest), decoder, output: Cursor::default() };
    Ok(Box::new(strict))
}

/// Fails on malformed input, where the ready-made readers would put U+FFFD.
struct Strict<R> {
    input: BufReader<R>,
    /// Absent after the end.
    decoder: Option<Decoder>,
    output: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Strict<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.output.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let input = self.input.fill_buf()?;
            let last = input.is_empty();
            let mut output = vec![0; input.len() * 3 + 16];
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, &mut output, last);
            if let DecoderResult::Malformed(..) = result {
                return Err(Error::new(format!("the text is not valid {}", decoder.encoding().name()))
                    .fix(ENCODING_FIX)
                    .into());
            }
            self.input.consume(read);
            output.truncate(written);
            self.output = Cursor::new(output);
            self.decoder.take_if(|_| last);
        }
        self.output.read(buffer)
    }
}
