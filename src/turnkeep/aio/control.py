"""A control for asyncio."""

from turnkeep.aio import state
from turnkeep.aio.bridge import Twin, awaited
from turnkeep.sessions import control


class Control(Twin[control.Control]):
    """What any worker may do to a session with no lease."""

    info = awaited(control.Control.info)
    update = awaited(control.Control.update)
    stop = awaited(control.Control.stop)
    approve = awaited(control.Control.approve)
    deny = awaited(control.Control.deny)
    finish_tool = awaited(control.Control.finish_tool)

    @property
    def id(self) -> str:
        return self.sync.id

    @property
    def entries(self) -> state.Entries:
        return state.Entries(self.sync.entries)

    @property
    def inputs(self) -> state.Inputs:
        return state.Inputs(self.sync.inputs, self._run)

    @property
    def grants(self) -> state.Grants:
        return state.Grants(self.sync.grants)
