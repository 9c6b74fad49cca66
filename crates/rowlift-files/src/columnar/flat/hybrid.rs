//! Parquet's mix of run-length encoding and bit packing.

fn write_header(mut header: usize, out: &mut Vec<u8>) {
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
}

pub fn write_repeated(value: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    write_header(count << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Values of one bit, which Arrow packs just as Parquet does.
pub fn write_bits(bits: &[u8], out: &mut Vec<u8>) {
    write_header(bits.len() << 1 | 1, out);
    out.extend_from_slice(bits);
}

/// Eight values of `width` bits are `width` bytes.
fn write_packed(groups: &[[u16; 8]], width: usize, out: &mut Vec<u8>) {
    if groups.is_empty() {
        return;
    }
    write_header(groups.len() << 1 | 1, out);
    let start = out.len();
    out.resize(start + groups.len() * width + 16, 0);
    let four = |values: &[u16]| values.iter().rev().fold(0, |packed, &value| packed << width | u64::from(value));
    for (index, group) in groups.iter().enumerate() {
        let packed = u128::from(four(&group[..4])) | u128::from(four(&group[4..])) << (4 * width);
        out[start + index * width..][..16].copy_from_slice(&packed.to_le_bytes());
    }
    out.truncate(start + groups.len() * width);
}

/// Writes the width of an index into a dictionary of `entries`, and then the indices.
pub fn write_indices(indices: &[u16], entries: usize, out: &mut Vec<u8>) {
    let width = entries.next_power_of_two().ilog2().max(1) as usize;
    out.push(width as u8);
    let (groups, tail) = indices.as_chunks::<8>();
    let (mut unwritten, mut next) = (0, 0);
    while let Some(group) = groups.get(next) {
        let repeated = [group[0]; 8];
        let run = groups[next..].iter().take_while(|group| **group == repeated).count();
        // A shorter run saves less than the two headers that it costs.
        if run * width > 4 {
            write_packed(&groups[unwritten..next], width, out);
            write_repeated(group[0], run * 8, width, out);
            unwritten = next + run;
        }
        next += run.max(1);
    }
    write_packed(&groups[unwritten..], width, out);
    if !tail.is_empty() {
        write_packed(&[std::array::from_fn(|index| tail.get(index).copied().unwrap_or(0))], width, out);
    }
}
