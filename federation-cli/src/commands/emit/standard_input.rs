//! What can be known of standard input without reading it, since it is the command's to read.

use std::io::stdin;

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{FileType, fstat},
    io::ioctl_fionread,
};

/// Tells one pipe or file from another.
pub(super) fn identity() -> Option<u64> {
    fstat(stdin())
        .ok()
        .filter(|it| FileType::from_raw_mode(it.st_mode) != FileType::CharacterDevice)
        .map(|it| it.st_ino)
}

/// How many bytes are left, unless more may still come.
pub(super) fn unread() -> Option<u64> {
    let input = stdin();
    let mut events = [PollFd::new(&input, PollFlags::IN)];
    match FileType::from_raw_mode(fstat(&input).ok()?.st_mode) {
        FileType::CharacterDevice => return Some(0),
        FileType::RegularFile => {}
        _ => {
            poll(&mut events, Some(&Timespec::default())).ok()?;
            events[0].revents().contains(PollFlags::HUP).then_some(())?;
        }
    }
    ioctl_fionread(&input).ok()
}
