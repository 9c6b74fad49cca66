use std::io::{self, Read, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

pub type Reader = Box<dyn Read + Send>;

impl Compression {
    pub fn of_extension(extension: &str) -> Self {
        match extension {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "bz2" => Self::Bzip2,
            "xz" => Self::Xz,
            _ => Self::None,
        }
    }

    /// For a stream, which has no name.
    pub fn of_content(head: &[u8]) -> Self {
        match head {
            [0x1F, 0x8B, ..] => Self::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Self::Zstd,
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => Self::Bzip2,
            [0xFD, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            _ => Self::None,
        }
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::Bzip2 => ".bz2",
            Self::Xz => ".xz",
        }
    }

    /// Reads every member of the stream, and fails if the last one is cut off.
    pub fn decoder(self, input: Reader) -> io::Result<Reader> {
        Ok(match self {
            Self::None => input,
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::new(input)?),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(input)),
            Self::Xz => Box::new(liblzma::read::XzDecoder::new_multi_decoder(input)),
        })
    }

    /// One whole member. All four formats allow members end to end, so each thread compresses its own rows.
    pub fn compress(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        fn through<W: Write>(mut encoder: W, bytes: &[u8]) -> io::Result<W> {
            encoder.write_all(bytes).map(|()| encoder)
        }
        match self {
            Self::None => Ok(bytes),
            Self::Gzip => {
                through(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3)), &bytes)?.finish()
            }
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                compressor.include_checksum(true)?;
                compressor.compress(&bytes)
            }
            Self::Bzip2 => {
                through(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::best()), &bytes)?.finish()
            }
            // Higher presets only add a dictionary that is larger than a member.
            Self::Xz => through(liblzma::write::XzEncoder::new(Vec::new(), 2), &bytes)?.finish(),
        }
    }
}
