"""Sending objects that hold tensors to another process."""

import pickle


class PickledByValue:
    """Travels as plain bytes.

    torch would move each tensor to shared memory, which holds a file open, needs the sender to stay alive, and hangs
    in a forked worker.
    """

    def __getstate__(self) -> bytes:
        return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
