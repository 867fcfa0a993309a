//! Reading a Postgres URL so that none of its parameters is dropped in silence.

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

/// sqlx reads these, the certificate files, and `options[NAME]`. It ignores any other.
const SETTINGS: [&str; 11] = [
    "sslmode",
    "ssl-mode",
    "statement-cache-capacity",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];
const AUTHORITY_FILE: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
const CLIENT_FILES: [&str; 4] = ["sslcert", "ssl-cert", "sslkey", "ssl-key"];

/// Gives the options and the warnings. No message holds an unknown parameter's value, which may be a secret.
pub fn parse(text: &str) -> Result<(PgConnectOptions, Vec<String>), String> {
    let mut url = Url::parse(text).map_err(|error| error.to_string())?;
    let parameters = url.query_pairs().map(|(name, value)| (name.trim().to_lowercase(), value.into_owned()));
    let (known, unknown): (Vec<_>, Vec<_>) = parameters.partition(|(name, _)| is_known(name));
    url.query_pairs_mut().clear().extend_pairs(&known);
    let mut options = PgConnectOptions::from_url(&url).map_err(|error| error.to_string())?;

    let has_any = |names: &[&str]| known.iter().any(|(name, _)| names.contains(&name.as_str()));
    let names_certificates = has_any(&AUTHORITY_FILE) || has_any(&CLIENT_FILES);
    if names_certificates && matches!(options.get_ssl_mode(), PgSslMode::Prefer) {
        options = options.ssl_mode(PgSslMode::Require);
    }
    let verifies = matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull);
    let insists_on_tls = verifies || matches!(options.get_ssl_mode(), PgSslMode::Require);

    let mut warnings = Vec::new();
    if has_any(&AUTHORITY_FILE) && !verifies {
        warnings.push("sslrootcert is not used, and the server is not verified, without sslmode=verify-full".into());
    }
    for (name, value) in &unknown {
        if !insists_on_tls && asks_for_tls(name, value) {
            return Err(format!("the parameter {name:?} is not known; to use TLS, write sslmode=verify-full"));
        }
        warnings.push(format!("the parameter {name:?} is not known, and has no effect"));
    }
    Ok((options, warnings))
}

fn is_known(name: &str) -> bool {
    let is_listed = [&SETTINGS[..], &AUTHORITY_FILE, &CLIENT_FILES].iter().any(|names| names.contains(&name));
    is_listed || name.starts_with("options[") && name.ends_with(']')
}

/// As JDBC, node-postgres, asyncpg and older libpq write it. To ignore these would send the password in the clear.
fn asks_for_tls(name: &str, value: &str) -> bool {
    matches!(name, "ssl" | "requiressl") && !matches!(value, "false" | "0" | "disable")
}

/// How to mend a failed TLS handshake. sqlx passes rustls's reason on only as text.
pub fn tls_advice(error: &str) -> Option<&'static str> {
    const ADVICE: [(&str, &str); 5] = [
        (
            "UnsupportedCertVersion",
            "the server's certificate is X.509 version 1, which no sslmode but disable accepts: issue it again \
             as version 3, by giving it a subjectAltName (openssl req -addext subjectAltName=DNS:HOST, and \
             -copy_extensions copy when it is signed)",
        ),
        (
            "CaUsedAsEndEntity",
            "the server's self-signed certificate is marked as an authority: issue it again with openssl req -x509 \
             -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:HOST, and name it in sslrootcert",
        ),
        (
            "UnknownIssuer",
            "add sslrootcert=FILE to --database-url, with the authority's or the self-signed certificate",
        ),
        ("not valid for name", "use a host that the certificate's subjectAltName lists, or sslmode=verify-ca"),
        (
            "server does not support TLS",
            "--database-url asks for it, by sslmode or a certificate: set ssl = on in Postgres",
        ),
    ];
    ADVICE.iter().find(|(reason, _)| error.contains(reason)).map(|(_, advice)| *advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str) -> Result<(String, Vec<String>), String> {
        let (options, warnings) = parse(&format!("postgres://polld@db.test/polld?{query}"))?;
        Ok((format!("{:?}", options.get_ssl_mode()), warnings))
    }

    #[test]
    fn a_request_for_tls_is_obeyed_or_refused_by_name() {
        for (query, mode) in [("SSLMode=verify-full", "VerifyFull"), ("sslcert=c.pem&sslkey=k.pem", "Require")] {
            assert_eq!(read(query), Ok((mode.into(), vec![])));
        }
        for query in ["ssl=true", "requiressl=1", "sslmode=prefer&ssl=require"] {
            let name = query.rsplit('&').next().unwrap().split('=').next().unwrap();
            assert!(read(query).is_err_and(|error| error.contains(&format!("{name:?}"))), "{query}");
        }
    }

    #[test]
    fn any_other_unknown_parameter_is_named_without_its_value() {
        for (query, name) in [
            ("pasword=hunter2", "pasword"),
            ("ssl=false", "ssl"),
            ("sslmode=require&channel_binding=require", "channel_binding"),
            ("sslmode=require&sslrootcert=hunter2.pem", "sslrootcert"),
        ] {
            let (_, warnings) = read(query).unwrap();
            assert!(matches!(&warnings[..], [only] if only.contains(name) && !only.contains("hunter2")), "{query}");
        }
    }
}
