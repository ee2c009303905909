//! Logs, set up by the flags that controller-runtime programs take.

use std::{fmt, io::IsTerminal};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use jiff::Timestamp;
use tracing::Level;
use tracing_subscriber::{
    EnvFilter,
    fmt::{format::Writer, time::FormatTime},
};

#[derive(Debug, Args)]
#[command(next_help_heading = "Logs", about = None, long_about = None)]
pub struct LogFlags {
    /// error, warn, info, debug, trace, or a verbosity from 0 up [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = level)]
    zap_log_level: Option<Level>,

    /// The format of a line [default: console]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    zap_encoder: Option<Encoder>,

    /// Sets defaults: true for the debug level, false for JSON
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true,
        default_missing_value = "true", value_parser = BoolishValueParser::new(),
        hide_possible_values = true)]
    zap_devel: Option<bool>,

    /// The format of a line's time
    #[arg(
        long,
        value_name = "FORMAT",
        ignore_case = true,
        default_value = "iso8601"
    )]
    zap_time_encoding: TimeEncoding,

    /// Accepted and ignored: errors carry their causes instead of stack traces
    #[arg(long, value_name = "LEVEL")]
    zap_stacktrace_level: Option<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Encoder {
    #[value(alias = "text")]
    Console,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "lower")]
enum TimeEncoding {
    Epoch,
    Millis,
    #[value(alias = "nanos")]
    Nano,
    Iso8601,
    Rfc3339,
    Rfc3339Nano,
}

fn level(text: &str) -> Result<Level, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    Ok(match (text.as_str(), text.parse::<u8>()) {
        ("error" | "panic", _) => Level::ERROR,
        ("warn" | "warning", _) => Level::WARN,
        ("info", _) | (_, Ok(0)) => Level::INFO,
        ("debug", _) | (_, Ok(1)) => Level::DEBUG,
        ("trace", _) | (_, Ok(_)) => Level::TRACE,
        _ => return Err("use error, warn, info, debug, trace or a number"),
    })
}

impl FormatTime for TimeEncoding {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let now = Timestamp::now();
        match self {
            Self::Epoch => write!(out, "{}.{:06}", now.as_second(), now.subsec_microsecond()),
            Self::Millis => write!(out, "{}", now.as_millisecond()),
            Self::Nano => write!(out, "{}", now.as_nanosecond()),
            Self::Iso8601 => write!(out, "{now:.3}"),
            Self::Rfc3339 => write!(out, "{now:.0}"),
            Self::Rfc3339Nano => write!(out, "{now:.9}"),
        }
    }
}

pub fn start(flags: &LogFlags) {
    let level = flags.zap_log_level.unwrap_or(match flags.zap_devel {
        Some(true) => Level::DEBUG,
        _ => Level::INFO,
    });
    // Libraries stay quiet at every level: at debug they print bodies, Secrets' among them.
    // The Kubernetes client's failures reach its callers, which log them with their context.
    let libraries = level.min(Level::WARN);
    let filter = EnvFilter::new(format!("{libraries},kube_client=off,etcd_operator={level}"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_timer(flags.zap_time_encoding)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    match (flags.zap_encoder, flags.zap_devel) {
        (Some(Encoder::Json), _) | (None, Some(false)) => {
            logs.json().flatten_event(true).with_span_list(false).init();
        }
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}
