//! The results, as Markdown tables.

use super::job::Job;
use super::measure::Usage;
use super::name;
use super::peers::Peer;

const MEMORY_GOAL_MEGABYTES: f64 = 256.0;
/// How much faster Rowlift must be than each of the popular loaders.
const POPULAR_LOADER_GOAL: f64 = 2.0;

/// A contender's best run, or why it does not count.
pub type Entry = anyhow::Result<Usage>;

/// Every contender's result on one job and data set.
pub struct Race {
    pub job: Job,
    pub data: String,
    pub rowlift: Entry,
    pub peers: Vec<(Peer, Entry)>,
}

impl Race {
    fn finished_peers(&self) -> impl Iterator<Item = (Peer, &Usage)> {
        self.peers.iter().filter_map(|(peer, entry)| Some((*peer, entry.as_ref().ok()?)))
    }
}

pub fn print(races: &[Race]) {
    print_header(&["job", "data", "contender", "s", "CPU s", "peak MB", "Parquet MB", "rows"]);
    for race in races {
        print_entry(race, "rowlift", &race.rowlift);
        for (peer, entry) in &race.peers {
            print_entry(race, &name(*peer), entry);
        }
    }
    let comparisons: Vec<_> = races.iter().filter_map(compare).collect();
    if !comparisons.is_empty() {
        println!("\nRatios are the fastest peer's figure over Rowlift's: higher is better.");
        print_header(&["job", "data", "fastest peer", "time ratio", "CPU ratio", "goal", "met"]);
        comparisons.iter().for_each(|row| print_row(row));
    }
}

fn print_entry(race: &Race, contender: &str, entry: &Entry) {
    let mut row = vec![name(race.job), race.data.clone(), contender.to_owned()];
    match entry {
        Ok(usage) => row.extend([
            format!("{:.3}", usage.wall),
            format!("{:.3}", usage.cpu),
            format!("{:.0}", usage.peak_megabytes),
            usage.parquet_bytes.map(|bytes| format!("{:.1}", bytes as f64 / 1048576.0)).unwrap_or_default(),
            "correct".to_owned(),
        ]),
        Err(error) => {
            let reason = error.to_string();
            row.extend(["", "", "", "", reason.lines().next().unwrap_or_default()].map(str::to_owned));
        }
    }
    print_row(&row);
}

/// Rowlift against the fastest peer, when both finished with the right rows.
fn compare(race: &Race) -> Option<Vec<String>> {
    let ours = race.rowlift.as_ref().ok()?;
    let (peer, theirs) = race.finished_peers().min_by(|(_, a), (_, b)| a.wall.total_cmp(&b.wall))?;
    let (speed, cpu) = (theirs.wall / ours.wall, theirs.cpu / ours.cpu);

    let goal = race.job.goal();
    let mut goals = vec![(format!("time {}x", goal.speed), speed >= goal.speed)];
    goals.extend(goal.cpu.map(|least| (format!("CPU {least}x"), cpu >= least)));
    if let (Some(most), Some(our_bytes), Some(their_bytes)) = (goal.size, ours.parquet_bytes, theirs.parquet_bytes) {
        goals.push((format!("file at most {most}x"), our_bytes as f64 <= their_bytes as f64 * most));
    }
    for (loader, usage) in race.finished_peers().filter(|(peer, _)| peer.is_popular_loader()) {
        goals.push((format!("{POPULAR_LOADER_GOAL}x {}", name(loader)), usage.wall / ours.wall >= POPULAR_LOADER_GOAL));
    }
    goals.push((format!("under {MEMORY_GOAL_MEGABYTES} MB"), ours.peak_megabytes < MEMORY_GOAL_MEGABYTES));

    let all: Vec<_> = goals.iter().map(|(goal, _)| goal.as_str()).collect();
    let missed: Vec<_> = goals.iter().filter(|(_, met)| !met).map(|(goal, _)| goal.as_str()).collect();
    Some(vec![
        name(race.job),
        race.data.clone(),
        name(peer),
        format!("{speed:.2}x"),
        format!("{cpu:.2}x"),
        all.join(", "),
        if missed.is_empty() { "yes".to_owned() } else { format!("NO: {}", missed.join(", ")) },
    ])
}

fn print_header(titles: &[&str]) {
    println!("\n| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}
