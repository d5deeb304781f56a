from tests.supervisor.core.scheduling.test_real_supervisor import set_clock

__all__ = ["set_clock"]
