package document

import (
	"fmt"
	"strings"
)

// maxListedKeys is the most keys that are worth listing in a message.
const maxListedKeys = 16

// Nearest says which of the known words a mistyped one is likely to be.
func Nearest(typed string, known []string) string {
	typed = strings.ToLower(typed[:min(len(typed), maxShownBytes)])
	best, least := "", 0
	for _, candidate := range known {
		// Edits count double, so that a word that is merely cut short ranks after a slip of one letter.
		cost := 2 * editDistance(typed, candidate)
		if strings.Contains(candidate, typed) || strings.Contains(typed, candidate) {
			cost = min(cost, 3)
		}
		if best == "" || cost < least {
			best, least = candidate, cost
		}
	}
	if least <= len(typed) {
		return fmt.Sprintf("did you mean `%s`?", best)
	}
	if len(known) > maxListedKeys {
		return fmt.Sprintf("the nearest is `%s`", best)
	}
	return fmt.Sprintf("the nearest is `%s`, of %s", best, strings.Join(known, ", "))
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
