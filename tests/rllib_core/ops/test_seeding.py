from policyline.rllib_core.ops.seeding import Streams


def test_an_iterations_numbers_depend_on_its_position_alone():
    used, fresh = Streams(3, "learn"), Streams(3, "learn")
    draws = [used.at(iteration).integers(2**32, size=5, dtype="uint32").tolist() for iteration in range(200)]
    assert fresh.at(77).integers(2**32, size=5, dtype="uint32").tolist() == draws[77]
    assert len({number for draw in draws for number in draw}) == 1000
    assert Streams(3, "act").at(77).random() != fresh.at(77).random() != Streams(4, "learn").at(77).random()
