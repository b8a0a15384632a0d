package files

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"qalsh/events/text"
)

const (
	// maxPlaces is how many repeats, or near matches, a failure names.
	maxPlaces = 5
	// minLikeness is how like old_text a place must be for a failure to name it.
	minLikeness = 0.5
	// surplusWeight is low because old_text is often a small part of its line.
	surplusWeight = 0.05
)

// findOnce returns the offset of old in text, or an error that helps to correct old.
func findOnce(text, old string) (int, error) {
	var offsets []int
	for from := 0; len(offsets) <= maxPlaces; {
		next := strings.Index(text[from:], old)
		if next < 0 {
			break
		}
		offsets = append(offsets, from+next)
		from += next + 1 // matches may overlap
	}
	switch len(offsets) {
	case 0:
		return 0, errors.New("old_text matches nowhere" + describeNearest(text, old))
	case 1:
		return offsets[0], nil
	}
	var places []string
	for _, offset := range offsets {
		places = append(places, "line "+strconv.Itoa(lineNumber(text, offset)))
	}
	if len(places) > maxPlaces {
		places[maxPlaces] = "and more"
	}
	return 0, fmt.Errorf("old_text matches more than once, at %s: add text from around the one you mean", strings.Join(places, ", "))
}

// place is a run of whole lines, and how like old_text it is, from 0 to 1.
type place struct {
	from, to int
	likeness float64
}

func describeNearest(text, old string) string {
	places := nearest(text, old)
	if len(places) == 0 {
		return ", and nothing in the file is like it: read the file again"
	}
	out := "; it must be exact, white space too. The nearest matches:"
	for _, p := range places {
		number := lineNumber(text, p.from)
		// The first line that differs tells the most.
		skip, line := firstDifference(text[p.from:p.to], old)
		out += "\n  line " + strconv.Itoa(number)
		if skip > 0 {
			out += " on, but line " + strconv.Itoa(number+skip) + " is"
		}
		// Bare and on a line of its own, where a redact pattern finds it as in a read.
		out += ":\n" + showLine(line)
	}
	return out
}

func showLine(line string) string { return text.Clip(line, maxShownBytes) }

func firstDifference(found, old string) (skip int, line string) {
	wanted := strings.Split(old, "\n")
	for i, have := range strings.SplitN(found, "\n", len(wanted)+1) {
		// The first and last lines of old may be parts of lines.
		if i < len(wanted) && have != wanted[i] && (i > 0 || !strings.HasSuffix(have, wanted[i])) && (i < len(wanted)-1 || !strings.HasPrefix(have, wanted[i])) {
			return i, have
		}
	}
	line, _, _ = strings.Cut(found, "\n")
	return 0, line
}

// nearest slides a window as tall as old down the text, and keeps the places
// that share the most pairs of letters with it. That takes linear time.
func nearest(text, old string) []place {
	lacking := new([1 << 16]int32) // for each pair, old's count less the window's
	var wanted, shared, held float64
	eachPair(old, func(pair uint16) { lacking[pair]++; wanted++ })
	var best []place
	for from, to, height := 0, 0, countLines(old); to < len(text) && wanted > 0; height = 1 {
		next := skipLines(text, to, height)
		eachPair(text[to:next], func(pair uint16) {
			if held++; lacking[pair] > 0 {
				shared++
			}
			lacking[pair]--
		})
		to = next
		if likeness := shared / (wanted + surplusWeight*(held-shared)); likeness >= minLikeness {
			best = rank(best, place{from, to, likeness})
		}
		next = skipLines(text, from, 1)
		eachPair(text[from:next], func(pair uint16) {
			lacking[pair]++
			if held--; lacking[pair] > 0 {
				shared--
			}
		})
		from = next
	}
	return best
}

// rank adds a place to the best so far, unless one that it overlaps is as good.
func rank(best []place, p place) []place {
	if overlapped := slices.IndexFunc(best, func(other place) bool { return other.to > p.from }); overlapped >= 0 {
		if best[overlapped].likeness >= p.likeness {
			return best
		}
		best = slices.Delete(best, overlapped, overlapped+1)
	}
	best = append(best, p)
	slices.SortStableFunc(best, func(a, b place) int { return cmp.Compare(b.likeness, a.likeness) })
	return best[:min(len(best), maxPlaces)]
}

// eachPair visits the pairs of neighbouring bytes on each line, ignoring white space and ASCII case.
func eachPair(text string, visit func(pair uint16)) {
	var pair uint16
	for _, b := range []byte(text) {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		if b == '\n' {
			pair = 0
		} else if b > ' ' {
			pair = pair<<8 | uint16(b)
			visit(pair)
		}
	}
}
