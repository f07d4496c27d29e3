//! Keeps the user name and password in an endpoint's key out of logs, metrics and stores.

use std::mem;

/// `key` is a URL or an authority, or the `Debug` text of a value that contains one.
pub(super) fn remove_credentials(key: &str) -> String {
    // The `Debug` text of `url::Url` lists its fields.
    if let Some((before, rest)) = key.split_once(" username: ")
        && let Some((_, after)) = rest.split_once(" host: ")
    {
        return format!("{before} host: {}", remove_credentials(after));
    }
    let mut previous = "";
    let remove_user_info = |segment| {
        let follows_scheme = mem::replace(&mut previous, segment) == "/";
        match str::rsplit_once(segment, '@') {
            // Elsewhere, an `@` with no password is part of a name, as in `/models/chat@v1`.
            Some((user_info, host)) if follows_scheme || user_info.contains(':') => host,
            _ => segment,
        }
    };
    (key.split_inclusive(['/', '?', '#', '"'])
        .map(remove_user_info))
    .collect()
}
