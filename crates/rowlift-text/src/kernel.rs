//! Rows times a matrix of weights, which is nearly all of a model's work.
//!
//! Each sum is taken in one fixed order, so a row's result does not depend on the rows beside it, to the last bit.
//! General routines choose their order by the shape of the input, and rearrange the weights in every call.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512, _mm256_fmadd_ps, _mm512_fmadd_ps};
use std::array;

/// The rows that are worked on together. Their sums fill most of the processor's vector registers.
const ROWS: usize = 6;
/// So many of a panel's lines stay in the processor's cache while all rows pass.
const DEPTH: usize = 768;

#[derive(Clone, Copy)]
enum Processor {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Other,
}

impl Processor {
    /// The kinds that this one can stand for, the fastest first.
    fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512, is_x86_feature_detected!("avx512f")),
            #[cfg(target_arch = "x86_64")]
            (Self::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
            (Self::Other, true),
        ];
        kinds.into_iter().filter_map(|(kind, is_here)| is_here.then_some(kind))
    }

    fn panel_width(self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => 64,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => 16,
            Self::Other => 8,
        }
    }
}

/// Weights and biases, in panels of neighbouring outputs. A panel has a line of biases, then one for each input.
pub struct Panels {
    pub inputs: usize,
    pub outputs: usize,
    processor: Processor,
    values: Vec<f32>,
    /// The first value that starts a line of the processor's cache.
    start: usize,
}

impl Panels {
    /// There is a bias for each output, and a `weight` for each output and input.
    pub fn new(biases: &[f32], inputs: usize, weight: impl Fn(usize, usize) -> f32) -> Self {
        Self::suiting(Processor::available().next().unwrap_or(Processor::Other), biases, inputs, weight)
    }

    fn suiting(processor: Processor, biases: &[f32], inputs: usize, weight: impl Fn(usize, usize) -> f32) -> Self {
        let (outputs, width) = (biases.len(), processor.panel_width());
        let mut values = vec![0.0; (inputs + 1) * outputs.next_multiple_of(width) + 16];
        let start = values.as_ptr().addr().wrapping_neg() % 64 / size_of::<f32>();
        for (panel, first) in values[start..].chunks_mut((inputs + 1) * width).zip((0..outputs).step_by(width)) {
            panel.iter_mut().zip(&biases[first..]).take(width).for_each(|(value, bias)| *value = *bias);
            for (input, line) in panel.chunks_mut(width).skip(1).enumerate() {
                line.iter_mut().zip(first..outputs).for_each(|(value, output)| *value = weight(output, input));
            }
        }
        Self { inputs, outputs, processor, values, start }
    }

    /// A row of outputs for each row of inputs, with the GELU function applied if the layer `activates`.
    pub fn multiply(&self, rows: &[f32], activates: bool) -> Vec<f32> {
        match self.processor {
            // SAFETY: `Processor::available` has found these instructions.
            #[cfg(target_arch = "x86_64")]
            Processor::Avx512 => unsafe { self.with_avx512(rows, activates) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Processor::Avx2 => unsafe { self.with_avx2(rows, activates) },
            Processor::Other => self.product::<4, 2>(rows, activates, |a, b, c| {
                (wide::f32x4::from(a).mul_add(b.into(), c.into())).to_array()
            }),
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn with_avx512(&self, rows: &[f32], activates: bool) -> Vec<f32> {
        let vector = bytemuck::cast::<[f32; 16], __m512>;
        self.product::<16, 4>(rows, activates, |a, b, c| {
            bytemuck::cast(_mm512_fmadd_ps(vector(a), vector(b), vector(c)))
        })
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn with_avx2(&self, rows: &[f32], activates: bool) -> Vec<f32> {
        let vector = bytemuck::cast::<[f32; 8], __m256>;
        self.product::<8, 2>(rows, activates, |a, b, c| {
            bytemuck::cast(_mm256_fmadd_ps(vector(a), vector(b), vector(c)))
        })
    }

    /// A panel's line is `VECTORS` vectors of `LANES` values, and `mul_add` gives a × b + c.
    #[inline(always)]
    fn product<const LANES: usize, const VECTORS: usize>(
        &self,
        rows: &[f32],
        activates: bool,
        mul_add: impl Fn([f32; LANES], [f32; LANES], [f32; LANES]) -> [f32; LANES],
    ) -> Vec<f32> {
        let count = rows.len() / self.inputs;
        let mut result = vec![0.0; count * self.outputs];
        let mut tiles = vec![[[[0.0; LANES]; VECTORS]; ROWS]; count.div_ceil(ROWS)];
        let lines = self.values[self.start..].as_chunks::<LANES>().0.as_chunks::<VECTORS>().0;
        for (panel, first) in lines.chunks(self.inputs + 1).zip((0..self.outputs).step_by(LANES * VECTORS)) {
            tiles.fill([panel[0]; ROWS]);
            for (lines, from) in panel[1..].chunks(DEPTH).zip((0..).step_by(DEPTH)) {
                for (index, tile) in tiles.iter_mut().enumerate() {
                    // The last row stands in for those that the last tile lacks.
                    let start = |row: usize| (index * ROWS + row).min(count - 1) * self.inputs + from;
                    let factors: [&[f32]; ROWS] = array::from_fn(|row| &rows[start(row)..]);
                    let factors = factors.map(|row| &row[..lines.len()]);
                    let mut sums = *tile;
                    for (input, line) in lines.iter().enumerate() {
                        for row in 0..ROWS {
                            for vector in 0..VECTORS {
                                let sum = &mut sums[row][vector];
                                *sum = mul_add(line[vector], [factors[row][input]; LANES], *sum);
                            }
                        }
                    }
                    *tile = sums;
                }
            }
            let sums = tiles.as_flattened_mut().as_flattened_mut().as_flattened_mut();
            if activates {
                for value in sums.iter_mut() {
                    *value = gelu(*value);
                }
            }
            let width = (LANES * VECTORS).min(self.outputs - first);
            for (row, sums) in result.chunks_exact_mut(self.outputs).zip(sums.chunks_exact(LANES * VECTORS)) {
                row[first..][..width].copy_from_slice(&sums[..width]);
            }
        }
        result
    }
}

/// By formula 7.1.28 of Abramowitz and Stegun for the error function, which needs no branch.
#[inline(always)]
fn gelu(value: f32) -> f32 {
    const COEFFICIENTS: [f32; 7] = [4.30638e-5, 2.765672e-4, 1.520143e-4, 9.270527e-3, 4.228201e-2, 7.052308e-2, 1.0];
    let x = value.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let mut power = COEFFICIENTS.iter().fold(0.0, |sum, coefficient| sum * x + coefficient);
    for _ in 0..4 {
        power *= power;
    }
    value.max(0.0) - 0.5 * value.abs() / power
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_gives_the_plain_product_and_the_same_bits_for_a_row_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        for processor in Processor::available().flat_map(|processor| [processor; 20]) {
            let (count, inputs, outputs) = (random.usize(1..20), random.usize(1..1700), random.usize(1..150));
            let mut values = |count: usize| (0..count).map(|_| random.f32() - 0.5).collect::<Vec<_>>();
            let (rows, weights, biases) = (values(count * inputs), values(outputs * inputs), values(outputs));
            let panels = Panels::suiting(processor, &biases, inputs, |output, input| weights[output * inputs + input]);
            for (row, result) in rows.chunks(inputs).zip(panels.multiply(&rows, false).chunks(outputs)) {
                assert_eq!(panels.multiply(row, false), result);
                for ((weights, bias), result) in weights.chunks(inputs).zip(&biases).zip(result) {
                    let plain = weights.iter().zip(row).map(|(weight, value)| weight * value).sum::<f32>() + bias;
                    assert!((plain - result).abs() < 1e-3, "{plain} {result}");
                }
            }
        }
    }

    #[test]
    fn gelu_is_the_librarys() {
        let values: Vec<f32> = (-2000..2000).map(|step| step as f32 / 100.0).chain([1e9, -1e9]).collect();
        let theirs = candle_core::Tensor::new(&values[..], &candle_core::Device::Cpu).unwrap().gelu_erf().unwrap();
        for (value, theirs) in values.iter().zip(theirs.to_vec1::<f32>().unwrap()) {
            assert!((gelu(*value) - theirs).abs() < 1e-5, "{value}");
        }
    }
}
