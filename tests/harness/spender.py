"""Working tests/programs/spender.c, which takes and returns GPU memory in every way."""

from harness.product import PREFIX
from harness.puppet import Puppet

OUT_OF_MEMORY = 2
KINDS = ["linear", "pitched", "managed", "array", "volume", "mipmap", "handle", "mapped"]
KINDS += ["retained", "async", "pooled", "graph", "upload", "module", "context", "detached"]

# agarun's own copy has no sanitizers, since it goes into every program.
SANITIZED = PREFIX / "lib/aga/preload/libaga-preload-sanitized.so"


class Spender(Puppet):
    @classmethod
    def start(cls, broker, program, *launcher, env=None):
        sanitized = ("env", f"LD_PRELOAD={SANITIZED}") if SANITIZED.exists() else ()
        return cls(broker.spawn(*launcher, *sanitized, program("spender"), env=env))

    def begin(self):
        self.pid = int(self.does("begin").text)
        return self

    def take(self, kind, size):
        """Returns the number by which to give it back."""
        return self.does(f"{kind} {size}").text

    def sizes(self):
        """What is free, the context's total, and the device's."""
        return tuple(map(int, self.does("info").text.split()))

    def used(self):
        free, total, _ = self.sizes()
        return total - free

    def last_words(self):
        """Ends it, and returns all that it and agarun said."""
        said = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0, said
        return said
