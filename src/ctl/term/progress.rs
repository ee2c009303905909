use std::{io::IsTerminal, time::Duration};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::{info, one_line, printable};

/// A bar on a terminal, and elsewhere a line for each new message. Dropping it clears the bar.
pub struct Progress {
    pub bar: ProgressBar,
    last_message: String,
}

impl Progress {
    pub fn steps(total: u64) -> Self {
        Self::new(total, "{spinner} {elapsed:>3} [{bar:20}] {wide_msg}")
    }

    pub fn bytes(total: u64) -> Self {
        let template = "{spinner} [{bar:20}] {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}";
        Self::new(total, template)
    }

    fn new(total: u64, template: &str) -> Self {
        let target = match std::io::stderr().is_terminal() {
            true => ProgressDrawTarget::stderr(),
            false => ProgressDrawTarget::hidden(),
        };
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::with_draw_target(Some(total), target)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        Self {
            bar,
            last_message: String::new(),
        }
    }

    /// Every message stays on the screen, whole: the bar would cut off what a wait asks for.
    pub fn event(&mut self, message: &str) {
        let message = printable(&one_line(message));
        if message != self.last_message && !message.is_empty() {
            self.bar.suspend(|| info(format_args!("  {message}")));
            self.last_message = message;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
