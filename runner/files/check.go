package files

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
)

// maxNameBytes is the longest name that Linux file systems take.
const maxNameBytes = 255

// CheckOp reports what is wrong with the combination of an operation's fields.
func CheckOp(op events.FileOp) error {
	takes, known := fieldsOf(op.Verb)
	if !known {
		return fmt.Errorf("%s is not a file operation: use read, write, edit, list, delete, upload or download", show(string(op.Verb)))
	}
	if op.Path == "" {
		return fmt.Errorf("%s needs a path", op.Verb)
	}
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"offset", op.Offset}, {"limit", op.Limit}, {"content", int64(len(op.Content))},
		{"old_text", int64(len(op.OldText))}, {"new_text", int64(len(op.NewText))},
		{"start_line", op.StartLine}, {"end_line", op.EndLine}, {"insert_after_line", countSet(op.InsertAfter != nil)},
		{"hash", int64(len(op.Hash))}, {"size", op.Size}, {"mode", op.Mode}, {"name", int64(len(op.Name))},
	} {
		if field.value != 0 && !slices.Contains(takes, field.name) {
			return fmt.Errorf("%s takes no %s", op.Verb, field.name)
		}
		if field.value < 0 {
			return fmt.Errorf("%s cannot be negative", field.name)
		}
	}
	if sum, err := hex.DecodeString(op.Hash); op.Hash != "" && (err != nil || len(sum) != sha256.Size) {
		return errors.New("hash must be the 64 hex digits that the last read, write or edit gave")
	}
	switch {
	case len(op.Content)+len(op.OldText)+len(op.NewText) > events.MaxContentBytes:
		return fmt.Errorf("%s takes at most %d bytes of text: use `qalsh cp` for more", op.Verb, events.MaxContentBytes)
	case op.Name == "." || op.Name == ".." || strings.ContainsAny(op.Name, "/\x00") || len(op.Name) > maxNameBytes:
		return fmt.Errorf("name must be a file's name without a folder, and %s is not", show(op.Name))
	case namesFolder(op.Path) && op.Verb != events.FileList && op.Name == "":
		return fmt.Errorf("%s needs a file, and %s names a folder", op.Verb, show(op.Path))
	case op.Verb == events.FileEdit:
		return checkEdit(op)
	}
	return nil
}

func fieldsOf(verb events.FileVerb) (fields []string, known bool) {
	switch verb {
	case events.FileRead, events.FileList:
		return []string{"offset", "limit"}, true
	case events.FileWrite:
		return []string{"content", "hash"}, true
	case events.FileEdit:
		return []string{"old_text", "new_text", "start_line", "end_line", "insert_after_line", "hash"}, true
	case events.FileDelete:
		return []string{"hash"}, true
	case events.FileUpload:
		return []string{"size", "mode", "name"}, true
	case events.FileDownload:
		return nil, true
	}
	return nil, false
}

func checkEdit(op events.FileOp) error {
	byText, byLines, inserts := op.OldText != "", op.StartLine != 0 || op.EndLine != 0, op.InsertAfter != nil
	switch {
	case countSet(byText, byLines, inserts) != 1:
		return errors.New("an edit takes new_text and exactly one of: old_text; start_line, end_line and hash; insert_after_line and hash")
	case byText:
		return nil
	case byLines && (op.StartLine == 0 || op.EndLine == 0):
		return errors.New("replacing lines needs both start_line and end_line; the first line is 1")
	case op.EndLine < op.StartLine:
		return fmt.Errorf("end_line %d comes before start_line %d: to add lines and replace none, use insert_after_line", op.EndLine, op.StartLine)
	case inserts && *op.InsertAfter < 0:
		return errors.New("insert_after_line cannot be negative: 0 inserts before the first line")
	case inserts && op.NewText == "":
		return errors.New("insert_after_line needs new_text; a blank line is a newline")
	case op.Hash == "":
		return errors.New("an edit by line number needs the hash from the last read, to be sure that the lines have not moved")
	}
	return nil
}

func countSet(conditions ...bool) (n int64) {
	for _, set := range conditions {
		if set {
			n++
		}
	}
	return n
}

// namesFolder reports whether a path, as written, can only be a folder's.
func namesFolder(name string) bool {
	last := name[strings.LastIndexByte(name, '/')+1:]
	return last == "" || last == "." || last == ".."
}
