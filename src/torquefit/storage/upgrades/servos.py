"""Servos of earlier versions, which had fewer terms."""

from torquefit.models.servo import Servos
from torquefit.storage.upgrades import Fields, upgrade


@upgrade("servos", version=2)
def _later_terms_off(fields: Fields) -> tuple[str, Fields]:
    return "servos", vars(Servos.of(len(fields["kp"]))) | fields
