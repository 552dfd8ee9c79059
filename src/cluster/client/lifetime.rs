//! When a credential was issued and when it expires. The server verifies it; here it is only read.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use x509_cert::{Certificate, der::Decode, time::Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Lifetime {
    pub(super) fn until(expires: Timestamp) -> Self {
        Self { issued: Timestamp::now().min(expires), expires }
    }

    /// None for a token that is not a JWT, or that never expires.
    pub(super) fn of_token(token: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Dates {
            iat: Option<i64>,
            nbf: Option<i64>,
            exp: i64,
        }
        let dates: Dates = claims(token)?;
        let expires = Timestamp::from_second(dates.exp).ok()?;
        match dates.iat.or(dates.nbf) {
            Some(issued) => Some(Self { issued: Timestamp::from_second(issued).ok()?, expires }),
            None => Some(Self::until(expires)),
        }
    }

    /// The validity of an X.509 certificate in DER.
    pub(super) fn of_certificate(certificate: &[u8]) -> Option<Self> {
        let validity = *Certificate::from_der(certificate).ok()?.tbs_certificate().validity();
        let date = |time: Time| Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration()).ok();
        Some(Self { issued: date(validity.not_before)?, expires: date(validity.not_after)? })
    }

    pub fn length(self) -> Duration {
        self.expires.duration_since(self.issued).try_into().unwrap_or_default()
    }

    fn left(self, now: Timestamp) -> Duration {
        self.expires.duration_since(now).try_into().unwrap_or_default()
    }

    /// Renewing at half the life leaves the other half for retries.
    pub fn is_due_for_renewal(self, now: Timestamp) -> bool {
        self.left(now) <= self.length() / 2
    }

    pub fn is_in_last_tenth(self, now: Timestamp) -> bool {
        self.left(now) <= self.length() / 10
    }

    /// Whether it may have expired by the time that a request arrives.
    pub(super) fn is_over(self, now: Timestamp) -> bool {
        self.is_in_last_tenth(now) && self.left(now) <= Duration::from_secs(10)
    }
}

/// The payload of a JWT.
pub(super) fn claims<T: DeserializeOwned>(token: &str) -> Option<T> {
    let payload = token.split('.').nth(1)?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_life_passes_through_renewal_warning_and_expiry() {
        let lifetime = Lifetime { issued: at(1000), expires: at(2000) };
        for (now, expected) in [
            (900, (false, false, false)),
            (1499, (false, false, false)),
            (1500, (true, false, false)),
            (1900, (true, true, false)),
            (1990, (true, true, true)),
            (5000, (true, true, true)),
        ] {
            let now = at(now);
            let found =
                (lifetime.is_due_for_renewal(now), lifetime.is_in_last_tenth(now), lifetime.is_over(now));
            assert_eq!(found, expected, "{now}");
        }
    }

    #[test]
    fn only_a_jwt_with_an_expiry_has_a_lifetime() {
        let jwt = |claims: &str| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let lifetime = Some(Lifetime { issued: at(10), expires: at(20) });
        assert_eq!(Lifetime::of_token(&jwt(r#"{"iat": 10, "exp": 20}"#)), lifetime);
        assert_eq!(Lifetime::of_token(&jwt(r#"{"nbf": 10, "exp": 20}"#)), lifetime);
        assert_eq!(Lifetime::of_token(&jwt(r#"{"iat": 10}"#)), None);
        assert_eq!(Lifetime::of_token("abcdef.0123456789abcdef"), None);
    }

    #[test]
    fn a_certificate_gives_its_dates_in_either_encoding() {
        let mut params = rcgen::CertificateParams::default();
        params.not_before = rcgen::date_time_ymd(2020, 1, 2);
        // From 2050 on, dates have another encoding.
        params.not_after = rcgen::date_time_ymd(2060, 3, 4);
        let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let lifetime = Lifetime::of_certificate(certificate.der()).unwrap();
        assert_eq!(lifetime.issued.to_string(), "2020-01-02T00:00:00Z");
        assert_eq!(lifetime.expires.to_string(), "2060-03-04T00:00:00Z");
        assert_eq!(Lifetime::of_certificate(b"not DER"), None);
    }
}
