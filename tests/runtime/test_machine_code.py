from support.processes import run_python


def test_code_links_when_the_only_free_pages_are_gigabytes_apart():
    code = """
        import mmap
        from functools import partial

        def mean_of_powers(scale):
            return float(plait.jit(lambda x: xp.exp(x * scale).mean())(np.ones(5000, np.float32)))

        def pages(count):
            return [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(count)]

        mean_of_powers(2.0)
        filled = pages(6000)
        wall = partial(mmap.mmap, -1, 5 << 30, mmap.MAP_PRIVATE, 0)
        spread = [(pages(3), wall(), pages(600)) for _ in range(40)]
        for three, _, _ in spread:
            three[1].close()
        print(all(np.isclose(mean_of_powers(n / 9), np.exp(n / 9)) for n in range(12)))
    """
    assert run_python(code) == "True"
