"""One module for each part of the page, with its questions, their answers and the code that answers them.

A module may also have `PAGE_CONSTANTS`, a dict of the values that the page needs at build time. After a change here,
run `python web/generate_protocol.py`.
"""

from streamprof.net.dashboard.base import Question
from streamprof.net.dashboard.views import (
    compare,
    details,
    download,
    flames,
    lines,
    navigation,
    overview,
    ranks,
    stacks,
    statistics,
    status,
    steps,
    timeline,
)

QUESTIONS: tuple[type[Question], ...] = (
    status.StatusQuestion,
    status.PauseQuestion,
    stacks.StacksQuestion,
    overview.OverviewQuestion,
    timeline.TimelineQuestion,
    statistics.StatisticsQuestion,
    statistics.SelectionQuestion,
    steps.StepsQuestion,
    lines.LinesQuestion,
    flames.FlamesQuestion,
    ranks.RanksQuestion,
    compare.CompareQuestion,
    details.DetailsQuestion,
    navigation.PickQuestion,
    navigation.SearchQuestion,
    navigation.NeighbourQuestion,
    navigation.LocateQuestion,
    download.DownloadQuestion,
)
"""Every question that the page may ask. The final answers, as the server stops, are sent in this order."""
