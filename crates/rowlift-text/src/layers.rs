//! The parts of a transformer, over the tokens of several windows end to end, with no padding.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor, bail};
use candle_nn::VarBuilder;

use crate::kernel::Panels;

fn values_of(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_vec1()
}

/// The rows of a matrix that must have this width.
fn rows<'s>(storage: &'s CpuStorage, layout: &Layout, width: usize) -> Result<&'s [f32]> {
    match layout.contiguous_offsets() {
        Some((start, end)) if layout.dims().last() == Some(&width) => Ok(&storage.as_slice()?[start..end]),
        _ => bail!("a layer that takes {width} values is given {:?}", layout.shape()),
    }
}

pub struct Dense {
    panels: Panels,
    activates: bool,
}

impl Dense {
    /// With several names, their outputs come side by side.
    pub fn load(weights: &VarBuilder, names: &[&str]) -> Result<Self> {
        let joined = |part: &str| {
            let tensors = names.iter().map(|name| weights.pp(name).get_unchecked(part));
            Tensor::cat(&tensors.collect::<Result<Vec<_>>>()?, 0)
        };
        let (matrix, biases) = (joined("weight")?, values_of(&joined("bias")?)?);
        let ((outputs, inputs), matrix) = (matrix.dims2()?, values_of(&matrix)?);
        if outputs != biases.len() || matrix.is_empty() {
            bail!("the weights of {} do not fit its biases", names[0]);
        }
        Ok(Self {
            panels: Panels::new(&biases, inputs, |output, input| matrix[output * inputs + input]),
            activates: false,
        })
    }

    pub fn with_gelu(self) -> Self {
        Self { activates: true, ..self }
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.apply_op1_no_bwd(self)
    }
}

impl CustomOp1 for Dense {
    fn name(&self) -> &'static str {
        "dense"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let result = self.panels.multiply(rows(storage, layout, self.panels.inputs)?, self.activates);
        let shape = (result.len() / self.panels.outputs, self.panels.outputs);
        Ok((CpuStorage::F32(result), shape.into()))
    }
}

pub struct Norm {
    scale: Tensor,
    shift: Tensor,
    epsilon: f32,
}

impl Norm {
    pub fn load(weights: VarBuilder, epsilon: f32) -> Result<Self> {
        // The first models of this kind have other names.
        let [scale, shift] = if weights.contains_tensor("gamma") { ["gamma", "beta"] } else { ["weight", "bias"] };
        Ok(Self { scale: weights.get_unchecked(scale)?, shift: weights.get_unchecked(shift)?, epsilon })
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        candle_nn::ops::layer_norm(input, &self.scale, &self.shift, self.epsilon)
    }
}

/// Takes each token's query, key and value side by side. Tokens attend to those of their own window.
pub struct Attention<'w> {
    pub heads: usize,
    pub lengths: &'w [usize],
}

impl CustomOp1 for Attention<'_> {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (tokens, stride) = layout.shape().dims2()?;
        if !stride.is_multiple_of(3 * self.heads) {
            bail!("its width does not fit its {} heads", self.heads);
        }
        let (input, width, size) = (rows(storage, layout, stride)?, stride / 3, stride / 3 / self.heads);
        let (mut result, mut start, scale) = (vec![0.0; tokens * width], 0, (size as f32).sqrt().recip());
        for &length in self.lengths {
            let (window, out) = (&input[start * stride..][..length * stride], &mut result[start * width..]);
            let zeros = vec![0.0; length.max(size)];
            for head in (0..width).step_by(size) {
                let part =
                    |which: usize, token: usize, index: usize| window[token * stride + which * width + head + index];
                let keys = Panels::new(&zeros[..length], size, |token, index| part(1, token, index) * scale);
                let values = Panels::new(&zeros[..size], length, |index, token| part(2, token, index));
                let queries: Vec<&[f32]> = window.chunks(stride).map(|token| &token[head..][..size]).collect();
                let mut shares = keys.multiply(&queries.concat(), false);
                shares.chunks_mut(length).for_each(softmax);
                for (token, mixed) in out.chunks_mut(width).zip(values.multiply(&shares, false).chunks(size)) {
                    token[head..][..size].copy_from_slice(mixed);
                }
            }
            start += length;
        }
        Ok((CpuStorage::F32(result), (tokens, width).into()))
    }
}

pub fn softmax(scores: &mut [f32]) {
    let greatest = scores.iter().copied().fold(f32::MIN, f32::max);
    // Smaller shares count for nothing, and the processor is slow with numbers that are nearly zero.
    scores.iter_mut().for_each(|score| *score = (*score - greatest).max(-40.0).exp());
    let sum: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|score| *score /= sum);
}
