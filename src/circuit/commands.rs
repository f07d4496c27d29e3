//! The operator's commands, and live settings.

use std::sync::Arc;
use std::time::Duration;

use super::Circuit;
use super::members::{is_control_only, visit_descendants};
use super::shared::Shared;
use crate::machine::Command;
use crate::settings::{InvalidSetting, Settings, SettingsOverride};
use crate::sync::ignore_poison;
use crate::telemetry::Reason;

impl Circuit {
    /// Refuses every call until [`release`](Self::release).
    pub fn force_open(&self) {
        self.apply_command(Command::ForceOpen);
    }

    /// Admits every call, whatever the results, until [`release`](Self::release).
    pub fn force_closed(&self) {
        self.apply_command(Command::ForceClosed);
    }

    /// Ends a forced state, if there is one. A circuit that was forced open becomes half-open, and
    /// one that was forced closed is reset.
    pub fn release(&self) {
        self.apply_command(Command::Release);
    }

    /// Closes the circuit and discards its failure history, but not its totals. A forced state stays.
    pub fn reset(&self) {
        self.apply_command(Command::Reset);
    }

    /// Opens the circuit now, as its rule would, on an external signal such as a health check. It
    /// then recovers as usual. A forced state stays, and so does the deadline of an open circuit.
    ///
    /// On a keyed or per-endpoint layer it opens the circuits that exist now, and no later ones.
    pub fn trip(&self) {
        self.apply_command(Command::Trip);
    }

    /// Like [`trip`](Self::trip), but the first probe waits for `duration`. An open circuit keeps the
    /// later of its deadline and this one.
    pub fn trip_for(&self, duration: Duration) {
        let reason = Reason::Tripped;
        self.apply_command(Command::Open { reason, duration });
    }

    /// Replaces all settings but the name. The state, a running wait and the history of each
    /// unchanged rule are kept.
    ///
    /// A member of a keyed or per-endpoint layer keeps each setting in which `settings` differ from
    /// the layer's, and follows the layer in the others.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, or gives another name. Nothing changes then.
    pub fn reconfigure(&self, mut settings: Settings) -> Result<(), InvalidSetting> {
        settings.validate_reconfiguration(self.name())?;
        settings.name = self.shared.observer.get_name().cloned();
        let settings = Arc::new(settings);
        self.broadcast_update(|shared| {
            let inherited = shared
                .get_parent()
                .map(|parent| parent.read_state(|state| state.machine.get_settings().clone()));
            shared.update_state_deferred(|state| {
                let settings = match inherited {
                    Some(inherited) if shared.get_id() != self.get_id() => {
                        match &state.settings_override {
                            Some(settings_override) => settings_override.apply_to(&inherited),
                            None => inherited,
                        }
                    }
                    inherited => {
                        state.settings_override =
                            inherited.and_then(|base| SettingsOverride::new(base, &settings));
                        settings.clone()
                    }
                };
                state.machine.apply_settings(settings);
            });
        });
        Ok(())
    }

    /// Whether this member was reconfigured apart from its group.
    pub(crate) fn has_own_settings(&self) -> bool {
        self.shared
            .read_state(|state| state.settings_override.is_some())
    }

    pub(crate) fn apply_command(&self, command: Command) {
        self.broadcast_update(|shared| {
            let command = match command {
                Command::Trip | Command::Open { .. } if is_control_only(shared) => return,
                Command::Release if is_control_only(shared) => Command::ReleaseToClosed,
                command => command,
            };
            shared.update_state_deferred(|state| state.machine.apply_command(command));
        });
    }

    /// Runs `update` on this circuit and its members. Listeners run once all have changed, so they
    /// may give commands of their own.
    fn broadcast_update(&self, update: impl Fn(&Arc<Shared>)) {
        let mut updated = Vec::new();
        let command_guard = self
            .shared
            .group
            .get()
            .map(|group| ignore_poison(group.command_lock.lock()));
        visit_descendants(&self.shared, &mut |shared| {
            update(shared);
            updated.push(shared.clone());
        });
        drop(command_guard);
        for shared in updated {
            shared.update_state(|_| ());
        }
    }
}
