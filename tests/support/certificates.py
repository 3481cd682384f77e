"""Makes certificates with the openssl command."""

import subprocess

NEW_KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"


class Authority:
    def __init__(self, folder, name):
        self._folder = folder
        self.cert, self._key = self._make(name)

    def issue(self, name):
        """Returns the paths of a certificate for this machine, and of its key."""
        signer = ["-CA", self.cert, "-CAkey", self._key]
        uses = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        return self._make(name, *signer, *uses, "-addext", "basicConstraints=CA:FALSE")

    def _make(self, name, *flags):
        cert, key = str(self._folder / f"{name}.crt"), str(self._folder / f"{name}.key")
        command = [*NEW_KEY.split(), "-subj", f"/CN={name}", "-out", cert, "-keyout", key, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key
