//! The names in a client's certificate, spelled as RabbitMQ spells them, so that its users' names carry over.

use std::fmt::Write;
use std::net::IpAddr;
use std::str::FromStr;

use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate, X509Name};

/// Attributes by their object identifier. Any other goes by its number.
const ATTRIBUTES: [(&str, &str); 17] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// Which part of a certificate is its user's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoginName {
    /// The whole subject, such as `CN=billing,O=Acme`.
    #[default]
    DistinguishedName,
    /// The subject's common name. Several are joined by commas.
    CommonName,
    /// The first alternative name that is a DNS name.
    Dns,
    /// The first that is an email address.
    Email,
    /// The first that is a URI, such as a SPIFFE id.
    Uri,
    /// The first that is an IP address.
    Ip,
}

impl FromStr for LoginName {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Ok(match word {
            "distinguished_name" => Self::DistinguishedName,
            "common_name" => Self::CommonName,
            "san_dns" => Self::Dns,
            "san_email" => Self::Email,
            "san_uri" => Self::Uri,
            "san_ip" => Self::Ip,
            _ => return Err("give distinguished_name, common_name, san_dns, san_email, san_uri or san_ip".into()),
        })
    }
}

impl LoginName {
    /// `None` if the certificate lacks that part.
    pub(super) fn of(self, certificate: &X509Certificate<'_>) -> Option<String> {
        let name = match self {
            Self::DistinguishedName => distinguished(certificate.subject())?,
            Self::CommonName => join(certificate.subject().iter_common_name().map(text), ",")?,
            _ => {
                let names = &certificate.subject_alternative_name().ok()??.value.general_names;
                names.iter().find_map(|name| self.alternative(name))?
            }
        };
        Some(name).filter(|name| !name.is_empty())
    }

    fn alternative(self, name: &GeneralName<'_>) -> Option<String> {
        match (self, name) {
            (Self::Dns, GeneralName::DNSName(name))
            | (Self::Email, GeneralName::RFC822Name(name))
            | (Self::Uri, GeneralName::URI(name)) => Some((*name).into()),
            (Self::Ip, GeneralName::IPAddress(bytes)) => {
                let (v4, v6) = (<[u8; 4]>::try_from(*bytes), <[u8; 16]>::try_from(*bytes));
                Some(v4.map(IpAddr::from).or(v6.map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        }
    }
}

/// The name as RFC 4514 writes it: its last part first. `None` if some part is not text.
pub(super) fn distinguished(name: &X509Name<'_>) -> Option<String> {
    let parts: Vec<_> = name.iter().map(|part| join(part.iter().map(attribute), "+")).collect();
    join(parts.into_iter().rev(), ",")
}

fn join(parts: impl Iterator<Item = Option<String>>, separator: &str) -> Option<String> {
    Some(parts.collect::<Option<Vec<_>>>()?.join(separator))
}

fn text(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    attribute.as_str().ok().map(String::from)
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let id = attribute.attr_type().to_id_string();
    let name = ATTRIBUTES.iter().find(|(known, _)| *known == id).map_or(&*id, |(_, name)| name);
    Some(format!("{name}={}", escape(&text(attribute)?)))
}

/// Keeps a value from reading as several, so that no subject can spell another's name.
fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in value.bytes().enumerate() {
        let is_at_an_edge = matches!((index, byte), (0, b' ' | b'#')) || (index + 1, byte) == (value.len(), b' ');
        if is_at_an_edge || b"\"+,;<>\\".contains(&byte) {
            escaped.extend(['\\', byte.into()]);
        } else if (b' '..b'~').contains(&byte) {
            escaped.push(byte.into());
        } else {
            _ = write!(escaped, "\\{byte:02X}");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
    use x509_parser::prelude::FromDer;

    use super::*;

    #[test]
    fn each_setting_picks_its_part_of_a_certificate() {
        let mut params = CertificateParams::new(["192.0.2.7".into(), "a.example".into(), "b.example".into()]).unwrap();
        params.subject_alt_names.push(SanType::URI("spiffe://example/billing".try_into().unwrap()));
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "#Acme, Zürich ");
        params.distinguished_name.push(DnType::CustomDnType(vec![1, 2, 3]), "x");
        params.distinguished_name.push(DnType::CommonName, "billing,O=Other");
        let signed = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let (_, certificate) = X509Certificate::from_der(signed.der()).unwrap();
        let name = |setting: &str| setting.parse::<LoginName>().unwrap().of(&certificate);
        assert_eq!(name("distinguished_name").unwrap(), r"CN=billing\,O=Other,1.2.3=x,O=\#Acme\, Z\C3\BCrich\ ");
        assert_eq!(name("common_name").unwrap(), "billing,O=Other");
        assert_eq!(name("san_dns").unwrap(), "a.example");
        assert_eq!(name("san_uri").unwrap(), "spiffe://example/billing");
        assert_eq!(name("san_ip").unwrap(), "192.0.2.7");
        assert_eq!(name("san_email"), None);
    }
}
