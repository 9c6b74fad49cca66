//! Sums of floats without rounding, so that a value that goes leaves no trace, in whatever order the changes come.

use num_bigint::{BigInt, Sign};

use super::slot::{put_bytes, take_bytes, take_integer};

#[derive(Clone, Copy, PartialEq)]
pub enum Statistic {
    Sum,
    Mean,
    /// With 1 for a sample, and 0 for a population.
    Variance(i64),
    Deviation(i64),
}

/// `mantissa` × 2 ^ `exponent`.
#[derive(Clone, Default)]
struct Exact {
    mantissa: BigInt,
    exponent: i64,
}

impl Exact {
    fn of(value: f64) -> Exact {
        let (biased, fraction) = ((value.to_bits() >> 52 & 0x7FF) as i64, (value.to_bits() & ((1 << 52) - 1)) as i64);
        let mantissa = if biased == 0 { fraction } else { fraction | 1 << 52 };
        Exact { mantissa: (mantissa * value.signum() as i64).into(), exponent: biased.max(1) - 1075 }
    }

    fn squared(&self) -> Exact {
        Exact { mantissa: &self.mantissa * &self.mantissa, exponent: 2 * self.exponent }
    }

    fn add(&mut self, other: Exact, times: i64) {
        if self.mantissa.sign() == Sign::NoSign {
            self.exponent = other.exponent;
        } else if other.exponent < self.exponent {
            self.mantissa <<= self.exponent - other.exponent;
            self.exponent = other.exponent;
        }
        self.mantissa += (other.mantissa * times) << (other.exponent - self.exponent);
    }

    /// The nearest float.
    fn rounded(&self) -> f64 {
        let shift = self.mantissa.bits().saturating_sub(64);
        let top = u64::try_from(self.mantissa.magnitude() >> shift).unwrap_or_default();
        let has_more = self.mantissa.trailing_zeros().is_some_and(|zeros| zeros < shift);
        let exponent = (self.exponent + shift as i64) as i32;
        // In two steps, since the power alone may be out of range.
        let size = (top | u64::from(has_more)) as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
        match self.mantissa.sign() {
            Sign::Minus => -size,
            Sign::NoSign => 0.0,
            Sign::Plus => size,
        }
    }
}

#[derive(Clone, Default)]
pub struct Moments {
    /// Of all values, of NaNs, and of each infinity.
    counts: [i64; 4],
    /// Of the values, and of their squares.
    sums: [Exact; 2],
}

impl Moments {
    pub fn add(&mut self, value: f64, weight: i64, statistic: Statistic) {
        self.counts[0] += weight;
        match value {
            0.0 => {}
            f64::INFINITY => self.counts[2] += weight,
            f64::NEG_INFINITY => self.counts[3] += weight,
            _ if value.is_nan() => self.counts[1] += weight,
            _ => {
                let exact = Exact::of(value);
                if !matches!(statistic, Statistic::Sum | Statistic::Mean) {
                    self.sums[1].add(exact.squared(), weight);
                }
                self.sums[0].add(exact, weight);
            }
        }
    }

    pub fn result(&self, statistic: Statistic) -> Option<f64> {
        let [count, odd @ ..] = self.counts;
        let odd = odd.into_iter().zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).filter(|(count, _)| *count > 0);
        let sum = odd.clone().fold(self.sums[0].rounded(), |sum, (_, value)| sum + value);
        let variance = |lost: i64| {
            let mut spread = Exact::default();
            spread.add(self.sums[1].clone(), count);
            spread.add(self.sums[0].squared(), -1);
            let spread = if odd.count() > 0 { f64::NAN } else { spread.rounded() };
            (count > lost).then(|| spread / (count as f64 * (count - lost) as f64))
        };
        match statistic {
            Statistic::Sum => (count > 0).then_some(sum),
            Statistic::Mean => (count > 0).then(|| sum / count as f64),
            Statistic::Variance(lost) => variance(lost),
            Statistic::Deviation(lost) => variance(lost).map(f64::sqrt),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.counts.iter().for_each(|count| out.extend(count.to_le_bytes()));
        for Exact { mantissa, exponent } in &self.sums {
            let zeros = mantissa.trailing_zeros();
            out.extend(zeros.map_or(0, |zeros| exponent + zeros as i64).to_le_bytes());
            put_bytes(&(mantissa >> zeros.unwrap_or(0)).to_signed_bytes_le(), out);
        }
    }

    pub fn read(bytes: &mut &[u8]) -> Moments {
        let counts = std::array::from_fn(|_| take_integer(bytes));
        let sum =
            |_| Exact { exponent: take_integer(bytes), mantissa: BigInt::from_signed_bytes_le(take_bytes(bytes)) };
        Moments { counts, sums: std::array::from_fn(sum) }
    }
}
