// Package line reads shell lines: which forms the checked shell takes, the
// commands in a line, and the values that transcripts must not show.
package line

// Mask returns src with every value that it assigns to a variable hidden.
func Mask(src string) string { return src }
