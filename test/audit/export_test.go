package audit_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/receipt"
	"qalsh/stages/audit"
)

func export(t *testing.T, source audit.Source, period events.Period) (lines []string, ids string) {
	reply, err := ask(t, source, events.AuditOrder{Export: true, Filter: events.Filter{Period: period}})
	must(t, err)
	var file bytes.Buffer
	w, err := receipt.NewExport(&file, period)
	must(t, err)
	must(t, w.Device(source.Key))
	for _, line := range reply.Exported {
		if must(t, w.Add(line)); line.Transcript != nil {
			ids += " " + line.Transcript.Request.Body.ID
		}
	}
	_, err = w.Close()
	must(t, err)
	return slices.Collect(strings.Lines(file.String())), strings.TrimSpace(ids)
}

func check(lines []string) ([]receipt.Exported, error) {
	return receipt.VerifyExport(strings.NewReader(strings.Join(lines, "")))
}

func TestEveryPeriodExportsAllOfItsRequests(t *testing.T) {
	f := copyOf(t).records(t)
	source := f.covered(t, f.tree(5)).source(t)
	ids := []string{"one", "two", "no", "line", "late", "three", "four"}
	times := []events.Time{0, 1, events.Now()}
	for _, id := range ids {
		times = append(times, f.arrival(id), f.arrival(id)+1)
	}
	for _, since := range times {
		for _, until := range times {
			if until != 0 && until <= since {
				continue
			}
			period := events.Period{Since: since, Until: until}
			lines, shown := export(t, source, period)
			found, err := check(lines)
			must(t, err)
			want := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !period.Holds(f.arrival(id)) })
			if found[0].Requests != int64(len(want)) || found[0].TreeSize != 7 {
				t.Errorf("%+v: got %s, %+v, want %v", period, shown, found[0], want)
			}
			if covered := found[0].End <= 5 && found[0].Late == 0; covered != (len(found[0].Anchors) == 1) {
				t.Errorf("%v: got %d anchors", want, len(found[0].Anchors))
			}
		}
	}
}

// An owner could cut the log at an old anchoring, and close the period with a request of its own.
func TestAnAnchoringCountsOnlyIfItCoversTheEndOfThePeriod(t *testing.T) {
	f := copyOf(t).records(t)
	for size, want := range map[int64]int{2: 0, 3: 1} {
		lines, ids := export(t, f.covered(t, f.tree(size)).source(t), events.Period{Until: f.arrival("no")})
		if found, err := check(lines); err != nil || ids != "one two no" || len(found[0].Anchors) != want {
			t.Errorf("anchored at %d: got %s, %+v, %v", size, ids, found, err)
		}
	}
}

func TestAnExportShowsOneNeighbourOnEachSide(t *testing.T) {
	f := copyOf(t).records(t)
	for want, period := range map[string]events.Period{
		"two no line":          {Since: f.arrival("no"), Until: f.arrival("line")},
		"no line three late":   {Since: f.arrival("line"), Until: f.arrival("three")},
		"one":                  {Until: 1},
		"four":                 {Since: events.Now()},
		"line three late four": {Since: f.arrival("three")},
	} {
		if _, got := export(t, f.source(t), period); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnExportEndsAtTheSuppliedCheckpoint(t *testing.T) {
	h := copyOf(t)
	f, source := h.records(t), h.source(t)
	anchoring := f.covered(t, f.tree(3)).event("", events.Covered).Cover.Anchoring
	source.Checkpoint, source.Witnesses = anchoring.Checkpoint, []string{anchoring.Witness}
	lines, ids := export(t, source, events.Period{})
	if found, err := check(lines); err != nil || ids != "one two no" || len(found[0].Anchors) != 1 {
		t.Errorf("got %s, %+v, %v", ids, found, err)
	}
	source.Checkpoint, source.Witnesses = receipt.SignCheckpoint(h.device, f.without("one").tree(3)), nil
	_, err := ask(t, source, events.AuditOrder{Export: true})
	failsWith(t, err, "does not hold the 3 entries")
}

func TestChangedExportsAreCaught(t *testing.T) {
	f := copyOf(t).records(t)
	period := events.Period{Since: f.arrival("no"), Until: f.arrival("line")}
	lines, _ := export(t, f.covered(t, f.tree(7)).source(t), period)
	fails := func(changed []string, words ...string) {
		t.Helper()
		_, err := check(changed)
		failsWith(t, err, append(words, "line")...)
	}
	for i := range lines {
		fails(lines[:i], "cut short")
		fails(slices.Insert(slices.Clone(lines), i, `{"note":"x"}`+"\n"))
		fails(slices.Replace(slices.Clone(lines), i, i+1, strings.Replace(lines[i], "}\n", `,"note":"x"}`+"\n", 1)), "note")
		if strings.HasPrefix(lines[i], `{"anchor"`) { // without it the export proves less, and says so
			continue
		}
		fails(slices.Delete(slices.Clone(lines), i, i+1))
		fails(slices.Insert(slices.Clone(lines), i, lines[i]))
		if i > 0 && !strings.HasPrefix(lines[i-1], `{"anchor"`) {
			fails(slices.Replace(slices.Clone(lines), i-1, i+1, lines[i], lines[i-1]))
		}
	}
	replaced := func(old, with string) []string {
		return []string{strings.Replace(strings.Join(lines, ""), old, with, 1)}
	}
	fails(replaced(`"stdout":"two\n"`, `"stdout":"owt\n"`), "request two", "altered")
	fails(replaced(`"export_version":1`, `"export_version":2`), "upgrade")

	// A head that claims a longer period than the lines prove.
	whole, _ := export(t, f.source(t), events.Period{})
	earlier, _ := export(t, f.source(t), events.Period{Since: f.arrival("two"), Until: period.Until})
	later, _ := export(t, f.source(t), events.Period{Since: period.Since, Until: f.arrival("four")})
	fails(append(whole[:1:1], lines[1:]...), "withheld")
	fails(append(earlier[:1:1], lines[1:]...), "request two", "ended before the period")
	fails(append(later[:1:1], lines[1:]...), "entry 4 is withheld")

	// The transcripts of a fork, under the checkpoint that was anchored.
	fork := copyOf(t).records(t)
	fork.event("two", events.Sanitised).Output.Stdout = "x"
	source := fork.rehash("two").source(t)
	source.Secret = copyOf(t).device
	forkLines, _ := export(t, source, period)
	fails(slices.Concat(forkLines[:len(forkLines)-2], lines[len(lines)-3:]), "anchor w", "fork")
}

func TestATranscriptCannotHideBehindItsHash(t *testing.T) {
	f := copyOf(t).records(t)
	reply, err := ask(t, f.source(t), events.AuditOrder{Export: true})
	must(t, err)
	var leaf receipt.Span
	leaf.AddLeaf(reply.Exported[2].Transcript.Hash())
	reply.Exported[2] = events.ExportLine{Withheld: &leaf.Subtrees[0]}
	w, err := receipt.NewExport(&bytes.Buffer{}, events.Period{})
	must(t, err)
	must(t, w.Device(f.source(t).Key))
	must(t, w.Add(reply.Exported[0]))
	must(t, w.Add(reply.Exported[1]))
	failsWith(t, w.Add(reply.Exported[2]), "entry 2 is withheld")
}
