"""A throwaway certificate authority, and the key that signs service account tokens."""

import datetime
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

# The name by which a Pod knows its API server, whichever address it connects to.
_SERVER_NAMES = ("localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc")


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self.certificate = folder / "ca.crt"
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject("planeguard-sandbox")
        signs_certificates = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        self._sign(self.certificate, self._name, self._key, is_authority, signs_certificates)

    def server(self, stem: Path, address: str = "127.0.0.1") -> KeyPair:
        names = x509.SubjectAlternativeName(
            [*map(x509.DNSName, _SERVER_NAMES), x509.IPAddress(ipaddress.ip_address(address))]
        )
        return self._issue(stem, _subject("kube-apiserver"), names)

    def client(self, stem: Path, user: str, groups: Sequence[str] = ()) -> KeyPair:
        return self._issue(stem, _subject(user, groups))

    def _issue(self, stem: Path, subject: x509.Name, *extensions: x509.ExtensionType) -> KeyPair:
        pair = KeyPair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        self._sign(pair.certificate, subject, write_key(pair.key), *extensions)
        return pair

    def _sign(
        self,
        path: Path,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        *extensions: x509.ExtensionType,
    ) -> None:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=365),
        )
        # Python 3.13 verifies strictly, and wants both key identifiers.
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        signed = builder.sign(self._key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))


def write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key


def _subject(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name)])
