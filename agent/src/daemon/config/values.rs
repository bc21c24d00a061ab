//! The kinds of values that settings take. An error says what to give.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;

use crate::cli::offset;

pub fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.trim().parse().ok().filter(|it| range.contains(it));
        number.ok_or_else(|| {
            format!(
                "give a whole number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub fn duration(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let time = offset(text.trim()).ok().filter(|it| range.contains(it));
        let [least, most] = [range.start(), range.end()].map(|&it| humantime::format_duration(it));
        time.ok_or_else(|| {
            format!("give a time from {least} to {most}, in a unit such as s, m, h or d")
        })
    }
}

pub fn size(least: u64) -> impl Fn(&str) -> Result<u64, String> {
    move |text| {
        let bytes = text.trim().parse::<ByteSize>().ok().map(|it| it.as_u64());
        (bytes.filter(|&it| it >= least)).ok_or_else(|| {
            format!(
                "give a size of at least {}, such as 256MB or 1GiB",
                ByteSize(least)
            )
        })
    }
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match &*text.trim().to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("give true or false"),
    }
}

pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let all = T::value_variants().iter().filter_map(T::to_possible_value);
        let names = Vec::from_iter(all.map(|it| it.get_name().to_owned()));
        format!("give one of {}", names.join(", "))
    })
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|it| !it.is_empty());
    name.map(Into::into).ok_or("give a name")
}

/// `None` for `off`. A port alone is one of loopback, and `:PORT` one of every interface, as in Go.
pub fn address(text: &str) -> Result<Option<SocketAddr>, &'static str> {
    let text = text.trim();
    if text == "off" {
        return Ok(None);
    }
    let on = |ip: Ipv4Addr, port: &str| Some(SocketAddr::new(IpAddr::V4(ip), port.parse().ok()?));
    let address = match text.split_once(':') {
        None => on(Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(_) => text.parse().ok(),
    };
    address
        .map(Some)
        .ok_or("give an IP address and a port, such as 127.0.0.1:7469 or [::]:7469, or off")
}
