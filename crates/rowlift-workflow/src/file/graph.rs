//! The order of steps.

use super::{Mistake, Step, Workflow};

/// A step as the file lists it.
pub struct Listed<'f> {
    pub step: Step,
    pub after: &'f [String],
    /// That of `after`.
    pub line: usize,
}

/// Keeps the file's order as far as `after` allows.
pub fn ordered(mut waiting: Vec<Listed>) -> Result<Vec<Step>, Mistake> {
    let names: Vec<&str> = waiting.iter().map(|listed| listed.step.name.as_str()).collect();
    for Listed { after, line, .. } in &waiting {
        for name in *after {
            let found = names.iter().position(|own| own == name);
            if waiting[found.ok_or_else(|| Mistake::unknown(*line, "step", name, &names))?].step.is_live() {
                return Err(Mistake::new(*line, format!("{name} follows its source, so it never ends"))
                    .fix("write catch-up in place of follow"));
            }
        }
    }
    let mut steps: Vec<Step> = Vec::new();
    while !waiting.is_empty() {
        let placed = |name: &String| steps.iter().position(|step| step.name == *name);
        let ready =
            |(at, listed): (usize, &Listed)| Some((at, listed.after.iter().map(placed).collect::<Option<_>>()?));
        let (at, after) = waiting.iter().enumerate().find_map(ready).ok_or_else(|| cycle(&waiting))?;
        steps.push(Step { after, ..waiting.remove(at).step });
    }
    Ok(steps)
}

/// Each of these waits for another of them.
fn cycle(waiting: &[Listed]) -> Mistake {
    let mut path = vec![0];
    loop {
        let last = &waiting[path[path.len() - 1]];
        let next = waiting.iter().position(|other| last.after.contains(&other.step.name)).unwrap_or(0);
        if let Some(start) = path.iter().position(|&seen| seen == next) {
            let names: Vec<&str> = path[start..].iter().chain([&next]).map(|&at| &*waiting[at].step.name).collect();
            return Mistake::new(last.line, format!("the steps form a cycle: {}", names.join(" after ")))
                .fix(format!("take {} out of what {} comes after", waiting[next].step.name, last.step.name));
        }
        path.push(next);
    }
}

impl Workflow {
    /// For each step, whether it is this one or waits for it, however indirectly.
    pub(crate) fn downstream_of(&self, first: usize) -> Vec<bool> {
        let mut found = Vec::new();
        for (position, step) in self.steps.iter().enumerate() {
            found.push(position == first || step.after.iter().any(|&earlier| found[earlier]));
        }
        found
    }
}
