package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"qalsh/events"
	"qalsh/events/identity"
)

func filterFlags(flags *pflag.FlagSet, f *events.Filter) {
	list := func(name, usage string, add func(string) error) {
		flags.Func(name, usage, func(values string) error {
			for value := range strings.SplitSeq(values, ",") {
				if err := add(value); err != nil {
					return err
				}
			}
			return nil
		})
	}
	list("caller", "only the requests of this `AGENT`", func(name string) error {
		f.Callers = append(f.Callers, name)
		return identity.CheckName(identity.Agent, name)
	})
	list("status", "only requests that ended with this `STATUS`, such as refused", func(word string) error {
		ended := []events.Status{events.Exited, events.Signalled, events.TimedOut, events.OutputCap, events.Refused, events.Stopped, events.Cancelled, events.Unknown}
		status := events.Status(strings.ToUpper(word))
		if f.Statuses = append(f.Statuses, status); !slices.Contains(ended, status) {
			return fmt.Errorf("use one of %s", visibleList(ended))
		}
		return nil
	})
	list("program", "only requests that name this `PROGRAM`; file-read and the like for file operations", func(program string) error {
		if f.Programs = append(f.Programs, program); program == "" {
			return errors.New("give a program's name or its path")
		}
		return nil
	})
	now := time.Now()
	moment := func(into *events.Time, name, usage string) {
		flags.Func(name, usage, func(value string) (err error) {
			*into, err = parsePast(value, now)
			return err
		})
	}
	moment(&f.Since, "since", "only requests that arrived at this `TIME` or later")
	moment(&f.Until, "until", "only requests that arrived before this `TIME`")
	flags.BoolVar(&f.Unpaid, "unpaid", false, "only requests whose cost was not captured")
	idFlag(flags, &f.ID, "id", "print the events of the request with this `ID`, with their timings")
}

// parsePast reads a time, or how long before now it was. With no zone it is UTC, as all times that qalsh prints are.
func parsePast(value string, now time.Time) (events.Time, error) {
	at, ok := parseAgo(value, now)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if parsed, err := time.Parse(layout, strings.ToUpper(strings.Replace(value, " ", "T", 1))); err == nil {
			at, ok = parsed, true
		}
	}
	if !ok || at.UTC().Year() > 9999 {
		return 0, errors.New("use a time such as 2027-01-31T14:30:00Z, a date such as 2027-01-31, or how long ago, such as 90m, 24h or 7d")
	}
	return events.Time(max(at.UnixMicro(), 1)), nil // zero would mean no bound
}

func parseAgo(value string, now time.Time) (time.Time, bool) {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(value, "d"); ok && !strings.ContainsAny(days, "hms") {
		value, unit = days+"h", 24
	}
	ago, err := time.ParseDuration(value)
	return now.Add(-ago * unit), value == "now" || err == nil && ago >= 0 && ago <= math.MaxInt64/unit
}
