//! Who may ask. A web page can make a browser send requests to loopback, also under a name of its own
//! that it points there, so the address that a request comes from proves nothing.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, ORIGIN, REFERER};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, Uri};
use subtle::ConstantTimeEq;

use super::Settings;
use super::reply::Failure;

/// The page has no data and asks for the token itself, and a kubelet's probe has no secret.
const WITHOUT_TOKEN: [&str; 2] = ["/", "/healthz"];

pub fn admit(request: &Parts, settings: &Settings) -> Result<(), Failure> {
    let header = |name: &str| Some(request.headers.get(name)?.to_str().unwrap_or("?"));
    let (path, host) = (request.uri.path(), header(HOST.as_str()));
    let mut names = host
        .into_iter()
        .chain(request.uri.authority().map(Authority::as_str));
    if let Some(name) = names.find(|name| !is_ours(name, settings)) {
        let message = format!(
            "this daemon is not known as {name}; use its address, or add the name to http.hosts"
        );
        return Err(Failure::refusal(
            StatusCode::FORBIDDEN,
            "foreign_host",
            message,
        ));
    }

    let is_own_page = |url: &str| {
        let authority = url
            .parse::<Uri>()
            .ok()
            .and_then(|it| it.into_parts().authority);
        authority
            .zip(host)
            .is_some_and(|(it, host)| it.as_str().eq_ignore_ascii_case(host))
    };
    let is_link_to_page = path == "/" && header("sec-fetch-dest").is_none_or(|it| it == "document");
    let is_led_here = header("sec-fetch-site")
        .is_some_and(|it| !matches!(it, "same-origin" | "none"))
        || header(REFERER.as_str()).is_some_and(|it| !is_own_page(it));
    if header(ORIGIN.as_str()).is_some_and(|it| !is_own_page(it)) || is_led_here && !is_link_to_page
    {
        let message = "requests from other web pages are refused; open the daemon's own page, or paste the address";
        return Err(Failure::refusal(
            StatusCode::FORBIDDEN,
            "foreign_page",
            message,
        ));
    }

    if let Some(token) = settings
        .token
        .as_ref()
        .filter(|_| !WITHOUT_TOKEN.contains(&path))
    {
        let given = header(AUTHORIZATION.as_str()).and_then(|it| it.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if !given.is_some_and(|(_, it)| it.trim().as_bytes().ct_eq(token.as_bytes()).into()) {
            let message = "the token is missing or wrong; send the content of http.token_file as Authorization: Bearer TOKEN";
            return Err(Failure::refusal(StatusCode::UNAUTHORIZED, "token", message));
        }
    }

    match request.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "nothing can be changed here; use GET",
        )),
    }
}

/// No page can point an address elsewhere, so any will do that can lead here. The port is a tunnel's affair.
fn is_ours(host: &str, settings: &Settings) -> bool {
    let Some(authority) = host
        .parse::<Authority>()
        .ok()
        .filter(|_| !host.contains('@'))
    else {
        return false;
    };
    let name = authority
        .host()
        .trim_matches(['[', ']'])
        .trim_end_matches('.')
        .to_lowercase();
    let is_local = |address: IpAddr| address.to_canonical().is_loopback();
    let is_public = settings.listen.is_some_and(|it| !is_local(it.ip()));
    name == "localhost"
        || settings.hosts.contains(&name)
        || name
            .parse()
            .is_ok_and(|address| is_public || is_local(address))
}
