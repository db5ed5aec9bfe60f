"""A provider's health in memory, for a throttle without a store."""

from orchestrate.models.throttle import Health


class HealthInMemory:
    def __init__(self):
        self.health = Health()

    async def read(self):
        return self.health

    async def update(self, change):
        self.health = change(self.health)
        return self.health
