from support.example_scripts import load_example


def test_every_way_gives_the_same_price(capsys):
    load_example("quickstart.py").main()
    assert capsys.readouterr().out.count("mean price 0.3122") == 3
