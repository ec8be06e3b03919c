"""Working tests/programs/puppet.c, which makes one libaga call for each line."""

from harness.waiting import read_line

OK, BUSY, TIMEOUT, INTERRUPTED, REFUSED, NO_BROKER, INVALID, FORKED, NO_DEVICE = range(0, -9, -1)


class Puppet:
    def __init__(self, process):
        self.process = process
        self.text = ""  # that came with the latest result

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def result(self):
        code, _, self.text = read_line(self.process.stdout).partition(" ")
        return int(code)

    def __call__(self, line):
        self.send(line)
        return self.result()

    def does(self, *lines):
        for line in lines:
            assert self(line) == OK, f"{line}: {self.text}"
        return self

    def uuid(self, index=0):
        return self.does(f"uuid {index}").text
