"""Persistent chains for a single tree that is sharp from the first update."""

from treecore._core.jobs import Bar
from treecore.woods._seeds import RESTARTS, derive_seed, generator_for
from treecore.woods.boltzmann._inference import Inference, take_rows
from treecore.woods.boltzmann._settings import Schedule
from treecore.woods.boltzmann._training import Training


class RestartedTraining(Training):
    """PCD whose chains begin each epoch at the hidden states of random rows.

    A chain cannot leave a sharp cluster. If it stayed for the whole run, training would take the
    mass from the clusters that have chains, and heap it on those that have none. Several trees
    are not restarted: only lasting chains find their joint clusters that have mass but no rows.
    """

    def run(self, epochs: range, schedule: Schedule, bar: Bar | None = None) -> None:
        with bar or Bar(False):
            for epoch in epochs:
                self._restart(epoch)
                super().run(range(epoch, epoch + 1), schedule, bar)

    def _restart(self, epoch: int) -> None:
        assert self._chains is not None
        parameters, progress, _ = self.checkpoint(epoch)
        generator = generator_for(progress.seed, RESTARTS, epoch)
        start = take_rows(self.rows, generator.integers(self.rows.n_rows, size=len(self._chains)))
        seed = derive_seed(progress.seed, RESTARTS, epoch, 1)
        inference = Inference(parameters, self._n_threads, False)
        self._chains[:] = inference.gibbs(start, start.n_rows, 1, seed, keep_hidden=True)[1]
