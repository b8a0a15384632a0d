package events

import (
	"bytes"
	"path"
	"strings"

	"qalsh/events/codec"
	"qalsh/events/text"
)

// Action is what a caller asks a device to do. Exactly one of Argv, Line and File is set.
type Action struct {
	Argv []string `json:"argv,omitempty"`
	Line string   `json:"line,omitempty"`
	File *FileOp  `json:"file,omitempty"`

	// Chat names the shell whose directory and variables a line uses and
	// changes. A file operation takes only the directory.
	Chat string `json:"chat,omitempty"`
	// Resume refuses the request if the chat does not exist yet.
	Resume bool `json:"resume,omitempty"`

	Stdin []byte `json:"stdin,omitempty"`
	// StdinBytes stands in for Stdin in the shown form of an action.
	StdinBytes int64 `json:"stdin_bytes,omitempty"`

	Async   bool   `json:"async,omitempty"`
	Timeout Millis `json:"timeout_ms,omitempty"` // 0: the policy's default
}

// FileVerb is the kind of a file operation.
type FileVerb string

// The file operations. Upload and download are the two directions of cp.
const (
	FileRead     FileVerb = "read"
	FileWrite    FileVerb = "write"
	FileEdit     FileVerb = "edit"
	FileList     FileVerb = "list"
	FileDelete   FileVerb = "delete"
	FileUpload   FileVerb = "upload"
	FileDownload FileVerb = "download"
)

// Changes reports whether the operation alters the device's files.
func (v FileVerb) Changes() bool {
	return v == FileWrite || v == FileEdit || v == FileDelete || v == FileUpload
}

// FileOp is one file operation. Line numbers start at 1.
type FileOp struct {
	Verb FileVerb `json:"verb"`
	Path string   `json:"path"`

	// Read and list: the first line or entry (0 means 1), and how many (0: as many as fit).
	Offset int64 `json:"offset,omitempty"`
	Limit  int64 `json:"limit,omitempty"`

	// Write. It may hold any bytes.
	Content string `json:"content,omitempty"`

	// Edit: NewText replaces OldText, or lines StartLine to EndLine, or follows
	// line InsertAfter. The last two need the Hash from a read.
	OldText     string `json:"old_text,omitempty"`
	NewText     string `json:"new_text,omitempty"`
	StartLine   int64  `json:"start_line,omitempty"`
	EndLine     int64  `json:"end_line,omitempty"`
	InsertAfter *int64 `json:"insert_after_line,omitempty"`
	Hash        string `json:"hash,omitempty"`

	// Upload: the bytes that will follow, the permission bits for a new file,
	// and the file's name should Path be a folder.
	Size int64  `json:"size,omitempty"`
	Mode int64  `json:"mode,omitempty"`
	Name string `json:"name,omitempty"`
}

// IsCopy reports whether the action's bytes travel beside it, in chunks.
func (a *Action) IsCopy() bool {
	return a.File != nil && (a.File.Verb == FileUpload || a.File.Verb == FileDownload)
}

// Tool is the name by which policies and settings grant a kind of action.
type Tool string

// The tools, named as MCP lists them.
const (
	ToolHosts  Tool = "list_ssh_hosts"
	ToolRun    Tool = "ssh_run_command"
	ToolRead   Tool = "ssh_read_file"
	ToolWrite  Tool = "ssh_write_file"
	ToolEdit   Tool = "ssh_edit_file"
	ToolList   Tool = "ssh_list_files"
	ToolDelete Tool = "ssh_delete_file"
	ToolJob    Tool = "ssh_job"
)

// Tools lists every tool.
var Tools = []Tool{ToolHosts, ToolRun, ToolRead, ToolWrite, ToolEdit, ToolList, ToolDelete, ToolJob}

// Tool returns the tool that an action needs.
func (a *Action) Tool() Tool {
	if a.File == nil {
		return ToolRun
	}
	switch a.File.Verb {
	case FileRead, FileDownload:
		return ToolRead
	case FileEdit:
		return ToolEdit
	case FileList:
		return ToolList
	case FileDelete:
		return ToolDelete
	default:
		return ToolWrite
	}
}

// Purpose is all that the ledger learns of an action.
func (a *Action) Purpose() string {
	switch {
	case a.File != nil:
		return "qalsh:file-" + string(a.File.Verb)
	case len(a.Argv) > 0:
		return "qalsh:" + strings.ToValidUTF8(path.Base(a.Argv[0]), "\uFFFD")
	}
	return "qalsh:sh"
}

// Equal reports whether two actions ask for the same thing.
func (a *Action) Equal(other *Action) bool { return bytes.Equal(codec.Encode(a), codec.Encode(other)) }

// String describes the action on one line, quoted so that it cannot mislead.
func (a *Action) String() string {
	switch {
	case a.File != nil:
		return "file " + text.Quote(string(a.File.Verb)) + " " + text.Quote(a.File.Path)
	case len(a.Argv) > 0:
		return text.QuoteArgv(a.Argv)
	}
	return text.Visible(a.Line)
}
