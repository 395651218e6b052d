"""The certificate authority of one sandbox.

Its key stays in memory. Nothing else imports `cryptography`, which is an extra.
"""

import datetime
import ipaddress
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from . import netrules

_PEM = serialization.Encoding.PEM
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def create(hosts: Iterable[str]) -> tuple[bytes, bytes]:
    """Its certificate and its key. A host may be a `*.` pattern. With none, it is not bound."""
    key = ec.generate_private_key(ec.SECP256R1())
    permitted: list[x509.GeneralName] = [
        x509.IPAddress(ipaddress.ip_network(address))
        if (address := netrules.as_address(name))
        else x509.DNSName(name)
        for name in sorted({n for host in hosts for n in netrules.aliases(host.removeprefix("*."))})
    ]
    name = _name(f"sfw-sandbox authority {x509.random_serial_number() % (1 << 48):x}")
    builder = _builder(name, name, key, "key_cert_sign")
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    if permitted:
        builder = builder.add_extension(x509.NameConstraints(permitted, None), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM), _as_pem(key)


def issue(certificate: bytes, key: bytes, host: str) -> bytes:
    """A new key and its certificate for a server, in one text."""
    issuer = x509.load_pem_x509_certificate(certificate)
    signer = serialization.load_pem_private_key(key, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    names: list[x509.GeneralName] = [
        x509.IPAddress(address) if (address := netrules.as_address(name)) else x509.DNSName(name)
        for name in netrules.aliases(host)
    ]
    own = ec.generate_private_key(ec.SECP256R1())
    issuers_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    issued = (
        _builder(_name("sfw-sandbox proxy"), issuer.subject, own, "digital_signature")
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuers_key, critical=False)
        .sign(signer, hashes.SHA256())
    )
    return _as_pem(own) + issued.public_bytes(_PEM)


def java_store(certificates: Sequence[str]) -> bytes:
    entries = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some old authorities break today's rules.
        for number, text in enumerate(certificates):
            with suppress(ValueError):
                certificate = x509.load_pem_x509_certificate(text.encode())
                entries.append(pkcs12.PKCS12Certificate(certificate, b"%d" % number))
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, usage: str
) -> x509.CertificateBuilder:
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    return (
        x509.CertificateBuilder(
            issuer,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + 365 * day,
        )
        .add_extension(x509.KeyUsage(**{name: name == usage for name in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _as_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
