package events

import (
	"strings"
	"testing"

	"qalsh/events/codec"
)

func TestWeightCountsAllTextThatACallerCanLengthen(t *testing.T) {
	long := strings.Repeat("x", MaxPathBytes)
	for name, e := range map[string]Event{
		"a ruling's directory":    {Ruling: &Ruling{Dir: long}},
		"a parked shell":          {Parking: &Parking{Shell: Shell{Dir: long, Previous: long}}},
		"a refusal":               {Outcome: &Outcome{Refusal: &Refusal{Message: long}}},
		"notes and the directory": {Outcome: &Outcome{Notes: []string{long}, Cwd: long}},
		"a file operation's path": {Outcome: &Outcome{File: &FileResult{Path: long}}},
	} {
		record := &Record{Events: []Event{e}}
		if weight, size := record.Weight(), len(codec.Encode(record)); weight < size-eventOverhead {
			t.Errorf("%s weighs %d and takes %d bytes", name, weight, size)
		}
	}
}
