//! Turns paths, globs and folders into lists of files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rowlift_core::{At, Error, ErrorKind, Result, names};

use super::input::Input;
use crate::manifest::{self, Manifest, PartitionColumn};
use crate::{FileKind, FileOptions, Location, xlsx};

pub struct Listing {
    /// The name that a table made from these files gets.
    pub name: String,
    /// Never empty.
    pub inputs: Vec<Input>,
    pub partitions: Vec<PartitionColumn>,
}

pub fn list(locations: &[Location], options: &FileOptions) -> Result<Listing> {
    let mut listing = Listing { name: table_name(&locations[0]), inputs: Vec::new(), partitions: Vec::new() };
    let mut unlisted = Vec::new();
    let mut seen = HashSet::new();
    for location in locations {
        if location.is_standard_stream() {
            if seen.insert((location.path.clone(), None)) {
                listing.inputs.push(Input::stdin(options.kind)?);
            }
            continue;
        }
        if let Some(address) = &location.remote {
            if seen.insert((address.to_string().into(), location.sheet.clone())) {
                listing.inputs.push(address.input(location, options)?);
            }
            continue;
        }
        let is_output = output_test(location, options);
        let root = fixed_start(&location.path);
        for path in expand(&location.path)? {
            let (files, root) = if path.is_dir() {
                let manifest = Manifest::read(&path)?;
                let files = match manifest {
                    Some(manifest) => {
                        listing.partitions = manifest.partitions;
                        let listed: Vec<PathBuf> = manifest.files.iter().map(|entry| path.join(&entry.path)).collect();
                        let known: HashSet<&PathBuf> = listed.iter().collect();
                        let others = data_files(&path, None)?.into_iter().filter(|file| !known.contains(file));
                        unlisted.extend(others.map(|file| file.display().to_string()));
                        listed
                    }
                    None => data_files(&path, options.kind)?,
                };
                (files, if path == location.path { &path } else { &root })
            } else {
                (vec![path], &root)
            };
            for file in files {
                // Patterns that overlap, and links, must not load a file twice.
                let real = file.canonicalize().unwrap_or_else(|_| file.clone());
                if !is_output(&file, &real)
                    && options.only.as_ref().is_none_or(|only| only.contains(&file))
                    && seen.insert((real, location.sheet.clone()))
                {
                    listing.inputs.push(Input::file(&file, root, location.sheet.clone(), options.kind)?);
                }
            }
        }
    }
    if listing.inputs.is_empty() {
        return Err(Error::new(format!("{} holds no file of a known format", locations[0].path.display()))
            .fix("check the path, or name the files' format with --from"));
    }
    if !unlisted.is_empty() {
        listing.inputs[0].skipped.push(format!("files that the manifest does not list: {}", names::listed(&unlisted)));
    }
    Ok(listing)
}

/// Tells by a file's path and its real one whether the run itself writes it.
fn output_test(location: &Location, options: &FileOptions) -> impl Fn(&Path, &Path) -> bool {
    let source = fixed_start(&location.path).canonicalize().unwrap_or_default();
    let target = options
        .target
        .as_ref()
        .and_then(|target| target.canonicalize().ok())
        .filter(|target| !source.starts_with(target));
    move |file, real| file != location.path && target.as_ref().is_some_and(|target| real.starts_with(target))
}

/// The files that a location has at this moment, which may be none.
pub fn present_files(location: &Location, options: &FileOptions) -> Result<Vec<PathBuf>> {
    let (mut files, start) = (Vec::new(), fixed_start(&location.path));
    start.metadata().at(format_args!("cannot read {}", start.display()))?;
    let paths = expand(&location.path)
        .or_else(|error| if error.kind() == ErrorKind::Missing { Ok(Vec::new()) } else { Err(error) })?;
    for path in paths {
        files.extend(if path.is_dir() {
            listed_or_data_files(&path, location.stated_kind(options))?
        } else {
            vec![path]
        });
    }
    let is_output = output_test(location, options);
    files.retain(|file| file.canonicalize().is_ok_and(|real| !is_output(file, &real)));
    Ok(files)
}

fn listed_or_data_files(folder: &Path, stated: Option<FileKind>) -> Result<Vec<PathBuf>> {
    match Manifest::read(folder)? {
        Some(manifest) => Ok(manifest.files.iter().map(|entry| folder.join(&entry.path)).collect()),
        None => data_files(folder, stated),
    }
}

/// One location for each table that the given ones stand for.
pub fn tables(locations: &[Location], options: &FileOptions) -> Result<Vec<Location>> {
    let mut tables = Vec::new();
    for location in locations {
        if location.is_standard_stream() || location.remote.is_some() {
            tables.push(location.clone());
            continue;
        }
        for path in expand(&location.path)? {
            if let Some(pattern) = location.sheet.as_ref().filter(|sheet| sheet.contains('*')) {
                let sheets = xlsx::visible_sheets(&path)?.into_iter();
                let sheets = sheets.filter(|sheet| names::fits_pattern(pattern, sheet));
                tables.extend(sheets.map(|sheet| Location { sheet: Some(sheet), ..path.clone().into() }));
            } else if path == location.path && path.is_dir() && !path.join(manifest::NAME).exists() {
                let is_table = |path: &PathBuf| path.is_dir() || FileKind::of_path(path, options.kind).is_some();
                tables.extend(entries(&path)?.into_iter().filter(is_table).map(Location::from));
            } else {
                tables.push(Location { path, ..location.clone() });
            }
        }
    }
    Ok(tables)
}

pub fn table_name(location: &Location) -> String {
    match &location.sheet {
        Some(sheet) => sheet.clone(),
        None if location.is_standard_stream() => "stdin".into(),
        None if location.remote.is_some() => FileKind::stem(&location.path),
        None => {
            let named = std::path::absolute(fixed_start(&location.path)).unwrap_or_default();
            FileKind::stem(&named)
        }
    }
}

pub fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
}

/// The path up to its first wildcard.
fn fixed_start(path: &Path) -> PathBuf {
    let start = path.ancestors().find(|start| !is_pattern(start)).unwrap_or(path);
    if start.as_os_str().is_empty() { ".".into() } else { start.into() }
}

fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    if !is_pattern(path) {
        return Ok(vec![path.into()]);
    }
    let start = fixed_start(path);
    let pattern = match path.strip_prefix(&start) {
        Ok(rest) => Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(rest),
        Err(_) => path.into(),
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| Error::new(error.msg));
    let found: Result<Vec<_>, _> = found.at(path.display())?.collect();
    let mut found = found.map_err(|error| Error::new(error.to_string()))?;
    found.retain(|path| !path.ends_with(manifest::NAME) && !path.ends_with("_SUCCESS"));
    if found.is_empty() {
        return Err(Error::of(ErrorKind::Missing, format!("no file matches {}", path.display()))
            .fix("check the pattern; it is relative to the current folder, and letter case counts"));
    }
    Ok(found)
}

/// A folder's entries by name, without hidden ones and markers such as `_SUCCESS`.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(folder).at(folder.display())? {
        let entry = entry.at(folder.display())?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with(['.', '~'])
            && (!name.starts_with('_')
                || name.contains('=')
                || (name != manifest::NAME && FileKind::of_path(&entry.path(), None).is_some()))
        {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// The files below a folder that has no manifest.
pub fn data_files(folder: &Path, stated: Option<FileKind>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries(folder)? {
        if path.is_dir() {
            files.extend(listed_or_data_files(&path, stated)?);
        } else if FileKind::of_path(&path, stated).is_some() {
            files.push(path);
        }
    }
    // Beside data in another format, a text file is a note.
    let is_note = |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
    if !files.iter().all(is_note) {
        files.retain(|path| !is_note(path));
    }
    Ok(files)
}
