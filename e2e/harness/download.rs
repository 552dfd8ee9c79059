//! Fetches one program from a project's release downloads and checks it against the published checksum.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub struct Download {
    pub url: String,
    /// The address of a bare SHA-256 digest, or of a list in `sha256sum`'s format.
    pub checksums: String,
    /// The program's path inside the download, when that is a tarball.
    pub member: Option<String>,
}

pub fn install(download: &Download, target: &Path) -> Result<()> {
    let folder = target.parent().context("the target has no folder")?;
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let (file, list) = (staging.path().join("download"), staging.path().join("checksums"));
    curl(&download.checksums, &list, "--silent")?;
    curl(&download.url, &file, "--progress-bar")?;

    let list = fs::read_to_string(list)?;
    let name = download.url.rsplit('/').next().unwrap_or_default();
    let published = digest_of(name, &list)
        .with_context(|| format!("{} has no checksum for {name}", download.checksums))?;
    let actual = sha256(&fs::read(&file)?);
    ensure!(actual == published, "{} has the checksum {actual}, not the published {published}", download.url);

    match &download.member {
        None => fs::rename(file, target)?,
        Some(member) => {
            let mut tar = Command::new("tar");
            tar.arg("-xzOf").arg(file).arg(member).stdout(File::create(target)?);
            ensure!(tar.status().context("cannot run tar")?.success(), "{name} does not hold {member}");
        }
    }
    Ok(fs::set_permissions(target, Permissions::from_mode(0o755))?)
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn digest_of<'a>(name: &str, list: &'a str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        words.next().is_none_or(|file| file.rsplit(['/', '*']).next() == Some(name)).then_some(digest)
    })
}

/// curl already knows the machine's proxies and certificates, and draws a progress bar.
fn curl(url: &str, target: &Path, progress: &str) -> Result<()> {
    let status = Command::new("curl")
        .args(["--fail", "--location", "--show-error", "--retry", "3", progress, url, "--output"])
        .arg(target)
        .status()
        .context("cannot run curl: install it, or micromamba, or set SYNCER_E2E_TOOLS")?;
    ensure!(status.success(), "cannot download {url}");
    Ok(())
}
