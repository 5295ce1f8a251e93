"""cytomorph knee ..."""

from cyclopts import App

from cytomorph.cli.knee import proofreading, segmenting, tools, tracking

app = App(name="knee", help="Segment, correct and measure bone and cartilage in knee MRI.")
app.command(segmenting.segment, sort_key=1)
app.command(proofreading.proofread, sort_key=2)
app.command(segmenting.refine, sort_key=3)
app.command(tracking.track, sort_key=4)
app.command(segmenting.train, sort_key=5)
app.command(tools.evaluate, sort_key=6)
app.command(tools.measure, sort_key=7)
app.command(tools.simulate, sort_key=8)
app.command(tools.convert, sort_key=9)
