//! A key as text for the application, and as a label for logs, metrics and stores.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use super::digest::compute_digest;
use crate::telemetry::{KeyKind, MemberKey, OVERFLOW_LABEL};

const MAX_TEXT_CHARS: usize = 300;

#[derive(Clone, Copy)]
pub(crate) enum LabelFormat {
    Readable,
    /// Readable, for keys that are hosts.
    Host,
    /// For keys that may be secrets.
    Digest,
}

pub(super) fn format_member_key(key: &(impl Hash + Debug), format: LabelFormat) -> MemberKey {
    // `Debug` escapes control characters.
    let debug_text = format!("{key:?}");
    let value = debug_text.strip_circumfix("Some(", ')');
    let value = value.unwrap_or(&debug_text);
    let full_text = value.strip_circumfix('"', '"').unwrap_or(value);
    let text: Arc<str> = String::from_iter(full_text.chars().take(MAX_TEXT_CHARS)).into();

    let is_ambiguous = match full_text {
        // The labels of the parent circuit, the shared series and every sensitive `HeaderValue`.
        "" | OVERFLOW_LABEL | "Sensitive" => true,
        "None" => debug_text != "None",
        _ => text.len() < full_text.len(),
    };
    let label = match format {
        LabelFormat::Digest => compute_digest(key, &debug_text).into(),
        _ if is_ambiguous => format!("{text}#{}", compute_digest(key, &debug_text)).into(),
        _ => text.clone(),
    };
    let kind = match format {
        LabelFormat::Host => KeyKind::Host,
        _ => KeyKind::Other,
    };
    MemberKey { text, label, kind }
}
