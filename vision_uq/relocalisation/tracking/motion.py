"""How fast a camera moves, learnt from the stream itself, since a hand and a car differ a thousandfold.

A velocity is taken to wander about zero, and to forget itself over some seconds: an Ornstein-Uhlenbeck process. A bank
of small Kalman filters, one for each speed and memory, follows the measurements, and their likelihoods weigh them.
"""

import numpy as np

MEMORY_SECONDS = np.array([0.3, 1.0, 3.0, 10.0])
# In the scale's unit a second.
SPEEDS = np.geomspace(0.002, 50, 23)
# Before any measurement, the speed is log-normal with this median and spread, and the memory is about a second.
USUAL_SPEED = 0.3
SPEED_SPREAD = 1.5
# The share of the log-likelihood that is kept from one measurement to the next.
RETAINED = 0.98


def ornstein_uhlenbeck(speed: np.ndarray, memory: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The transition and the noise (..., 2, 2) of one axis's place and velocity, at this typical `speed`."""
    x = seconds / memory
    lost = -np.expm1(-x)
    # The closed form cancels for short steps, where its series takes over.
    drift = np.where(x < 1e-3, 2 * x**3 / 3, 2 * (x - lost) - lost**2) * memory**2
    transition = np.stack([np.ones_like(x), memory * lost, np.zeros_like(x), 1 - lost], axis=-1)
    noise = np.stack([drift, memory * lost**2, memory * lost**2, lost * (2 - lost)], axis=-1) * speed[..., None] ** 2
    return transition.reshape(*x.shape, 2, 2), noise.reshape(*x.shape, 2, 2)


class Motion:
    """Of three axes that move alike. `scale` is a typical distance: the scene's size, or one radian."""

    def __init__(self, scale: float) -> None:
        self._speed, self._memory = (x.ravel() for x in np.meshgrid(SPEEDS * scale, MEMORY_SECONDS))
        speed_deviations = np.log(self._speed / (USUAL_SPEED * scale)) / SPEED_SPREAD
        self._log_prior = -(speed_deviations**2 + np.log(self._memory) ** 2) / 2
        self._log_likelihood = np.zeros_like(self._log_prior)
        self.restart(0.0)

    def restart(self, variance: float) -> None:
        """From a measurement of this variance that has nothing to do with the last. What was learnt stays."""
        self._state = np.zeros((len(self._speed), 2, 3))
        self._covariance = np.eye(2) * np.c_[np.full_like(self._speed, variance), self._speed**2][:, None]

    def observe(self, step: np.ndarray, variance: float, seconds: float) -> None:
        """A measurement that lies `step` (3,) from the last one, `seconds` later, with this variance on each axis."""
        transition, noise = ornstein_uhlenbeck(self._speed, self._memory, seconds)
        state = transition @ self._state
        covariance = transition @ self._covariance @ transition.swapaxes(1, 2) + noise
        state[:, 0] -= step
        innovation_variance = covariance[:, 0, 0] + variance
        gain = covariance[:, :, 0] / innovation_variance[:, None]
        misfit = np.square(state[:, 0]).sum(axis=1) / innovation_variance + 3 * np.log(innovation_variance)
        self._log_likelihood = RETAINED * self._log_likelihood - misfit / 2
        self._state = state - gain[:, :, None] * state[:, :1]
        self._covariance = covariance - gain[:, :, None] * covariance[:, :1]

    @property
    def velocity_variance(self) -> float:
        return float(self._weights() @ self._speed**2)

    def step(self, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The transition and the noise (2, 2) over this time, averaged over the bank."""
        transition, noise = ornstein_uhlenbeck(self._speed, self._memory, seconds)
        weights = self._weights()
        return (weights @ transition.reshape(-1, 4)).reshape(2, 2), (weights @ noise.reshape(-1, 4)).reshape(2, 2)

    def _weights(self) -> np.ndarray:
        score = self._log_prior + self._log_likelihood
        weights = np.exp(score - score.max())
        return weights / weights.sum()
