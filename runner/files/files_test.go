package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

// TestMain lets the test binary stand in for a second worker.
func TestMain(m *testing.M) {
	unix.Umask(0o022)
	switch role, root := os.Getenv("QALSH_TEST_ROLE"), os.Getenv("QALSH_TEST_ROOT"); role {
	case "edit":
		if err := insertMany(root, "other"); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	case "upload":
		op := events.FileOp{Verb: events.FileUpload, Path: root + "/f", Size: 1 << 26}
		Do(context.Background(), Request{Op: op, Scope: Scope{Write: []string{root}}}, Copy{Upload: os.Stdin, Sum: func() events.Hash { return events.Hash{} }})
	default:
		os.Exit(m.Run())
	}
}

func secondWorker(t *testing.T, role, root string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	worker := exec.CommandContext(t.Context(), self)
	worker.Env = append(os.Environ(), "QALSH_TEST_ROLE="+role, "QALSH_TEST_ROOT="+root)
	return worker
}

// site is a scratch folder that holds a write root rw, a read root ro, and out, which is neither.
type site struct {
	testing.TB
	dir      string
	scope    Scope
	maxBytes int64
}

func newSite(t testing.TB) *site {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	s := &site{TB: t, dir: dir}
	for _, name := range []string{"rw", "ro", "out"} {
		must(t, os.Mkdir(s.abs(name), 0o755))
	}
	s.scope = Scope{Read: []string{s.abs("ro")}, Write: []string{s.abs("rw")}, Hidden: []string{s.abs("rw/.qalsh")}, Home: s.abs("rw")}
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *site) abs(name string) string { return filepath.Join(s.dir, name) }

func (s *site) put(name, content string) {
	s.Helper()
	must(s, os.MkdirAll(filepath.Dir(s.abs(name)), 0o755))
	must(s, os.WriteFile(s.abs(name), []byte(content), 0o644))
}

func (s *site) link(name, target string) {
	s.Helper()
	must(s, os.Symlink(target, s.abs(name)))
}

func (s *site) stat(name string) (stat unix.Stat_t) {
	s.Helper()
	must(s, unix.Lstat(s.abs(name), &stat))
	return stat
}

func (s *site) holds(name, want string) {
	s.Helper()
	if got, err := os.ReadFile(s.abs(name)); err != nil || string(got) != want {
		s.Fatalf("%s holds %.200q (%v), want %.200q", name, got, err, want)
	}
}

func (s *site) hasOnly(folder string, want ...string) {
	s.Helper()
	if got, err := fs.Glob(os.DirFS(s.abs(folder)), "*"); err != nil || !slices.Equal(got, want) {
		s.Fatalf("%s has %q (%v), want %q", folder, got, err, want)
	}
}

// snapshot describes every name and byte in the site.
func (s *site) snapshot() (all string) {
	must(s, filepath.WalkDir(s.dir, func(name string, entry fs.DirEntry, err error) error {
		if all += name + "\n"; err == nil && entry.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(name)
			all += string(content) + "\n"
		}
		return err
	}))
	return all
}

func (s *site) copy(op events.FileOp, stream Copy) Result {
	return Do(s.Context(), Request{Op: op, Dir: s.dir, Scope: s.scope, MaxBytes: s.maxBytes}, stream)
}

// do runs op. An upload sends "uploaded", and a download's bytes come back as Text.
func (s *site) do(op events.FileOp) Result {
	var downloaded bytes.Buffer
	stream := sending([]byte("uploaded"))
	stream.Download = &downloaded
	result := s.copy(op, stream)
	result.Text += downloaded.String()
	return result
}

func sending(content []byte) Copy {
	return Copy{Upload: bytes.NewReader(content), Sum: func() events.Hash { return sha256.Sum256(content) }, Download: io.Discard}
}

func (s *site) succeeds(op events.FileOp) Result {
	s.Helper()
	result := s.do(op)
	if result.File == nil || result.Failure != "" || result.Refusal != nil {
		s.Fatalf("%s %s: failure %q, refusal %v", op.Verb, op.Path, result.Failure, result.Refusal)
	}
	return result
}

func (s *site) fails(op events.FileOp, want ...string) {
	s.Helper()
	result := s.do(op)
	if result.File != nil || result.Refusal != nil {
		s.Fatalf("%s %s: got %+v, want a failure", op.Verb, op.Path, result)
	}
	contains(s, result.Failure, want...)
}

func (s *site) refuses(op events.FileOp, want ...string) string {
	s.Helper()
	result := s.do(op)
	if result.Refusal == nil || result.Refusal.Stage != events.StageWhitelist || result.Text != "" {
		s.Fatalf("%s %s: got %+v, want a refusal", op.Verb, op.Path, result)
	}
	contains(s, result.Refusal.Message, want...)
	return result.Refusal.Message
}

func contains(t testing.TB, got string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(got, part) {
			t.Fatalf("%.500q lacks %q", got, part)
		}
	}
}

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func readOp(name string) events.FileOp { return events.FileOp{Verb: events.FileRead, Path: name} }
func listOp(name string) events.FileOp { return events.FileOp{Verb: events.FileList, Path: name} }

func deleteOp(name string) events.FileOp { return events.FileOp{Verb: events.FileDelete, Path: name} }

func downloadOp(name string) events.FileOp {
	return events.FileOp{Verb: events.FileDownload, Path: name}
}

func uploadOp(name string) events.FileOp {
	return events.FileOp{Verb: events.FileUpload, Path: name, Size: int64(len("uploaded"))}
}

func writeOp(name, content string) events.FileOp {
	return events.FileOp{Verb: events.FileWrite, Path: name, Content: content}
}

func editOp(name, old, added string) events.FileOp {
	return events.FileOp{Verb: events.FileEdit, Path: name, OldText: old, NewText: added}
}

// writesTo is every way to change the content of a file that holds "old".
func writesTo(name string) []events.FileOp {
	return []events.FileOp{editOp(name, "old", "uploaded"), writeOp(name, "uploaded"), uploadOp(name)}
}

func TestCheckOp(t *testing.T) {
	hash, edit := sum(""), events.FileEdit
	for want, op := range map[string]events.FileOp{
		"not a file operation":        {Verb: "chmod", Path: "f"},
		"needs a path":                readOp(""),
		"read takes no content":       {Verb: events.FileRead, Path: "f", Content: "x"},
		"offset cannot be negative":   {Verb: events.FileRead, Path: "f", Offset: -1},
		"names a folder":              writeOp("d/", "x"),
		"at most 1048576 bytes":       writeOp("f", strings.Repeat("x", events.MaxContentBytes+1)),
		"name without a folder":       {Verb: events.FileUpload, Path: "d", Name: "../x"},
		"exactly one of":              {Verb: edit, Path: "f", NewText: "x"},
		"exactly one of: old_text":    {Verb: edit, Path: "f", OldText: "x", StartLine: 1, EndLine: 1, Hash: hash},
		"both start_line and end":     {Verb: edit, Path: "f", StartLine: 1, Hash: hash},
		"comes before start_line":     {Verb: edit, Path: "f", StartLine: 3, EndLine: 2, Hash: hash},
		"needs the hash":              {Verb: edit, Path: "f", StartLine: 1, EndLine: 1},
		"64 hex digits":               {Verb: edit, Path: "f", StartLine: 1, EndLine: 1, Hash: hash[:12]},
		"needs new_text":              {Verb: edit, Path: "f", InsertAfter: new(int64(0)), Hash: hash},
		"0 inserts before the first ": {Verb: edit, Path: "f", InsertAfter: new(int64(-1)), NewText: "x", Hash: hash},
	} {
		contains(t, fmt.Sprint(CheckOp(op)), want)
	}
}

func TestNoDescriptorIsLeaked(t *testing.T) {
	s := newSite(t)
	s.link("rw/out", "../out/x")
	s.link("rw/loop", "loop")
	held := func() (n int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); target == "/" || strings.HasPrefix(target, s.dir) {
				n++
			}
		}
		return n
	}
	before := held()
	for _, name := range []string{"rw/a/f", "rw/a", "rw/out", "rw/loop", "rw/.qalsh", "ro/none"} {
		for _, op := range append(writesTo(name), readOp(name), listOp(name), downloadOp(name), deleteOp(name)) {
			s.do(op)
		}
	}
	if after := held(); after > before {
		t.Fatalf("%d descriptors were open, and now %d are", before, after)
	}
}

func BenchmarkFile100KB(b *testing.B) {
	s := newSite(b)
	s.put("rw/f", strings.Repeat("a line of fifty bytes, as in a usual source file.\n", 2000)+"mark 0\n")
	s.maxBytes = 128 << 10
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			s.succeeds(readOp("rw/f"))
		}
	})
	n := 0
	b.Run("edit", func(b *testing.B) {
		for ; b.Loop(); n++ {
			s.succeeds(editOp("rw/f", fmt.Sprint("mark ", n), fmt.Sprint("mark ", n+1)))
		}
	})
}

func BenchmarkCopy256MB(b *testing.B) {
	s := newSite(b)
	content := bytes.Repeat([]byte("0123456789abcdef"), 16<<20)
	hash := sha256.Sum256(content)
	for _, op := range []events.FileOp{{Verb: events.FileUpload, Path: "rw/f", Size: int64(len(content))}, downloadOp("rw/f")} {
		b.Run(string(op.Verb), func(b *testing.B) {
			b.SetBytes(int64(len(content)))
			for b.Loop() {
				stream := Copy{Upload: bytes.NewReader(content), Sum: func() events.Hash { return hash }, Download: io.Discard}
				if result := s.copy(op, stream); result.File == nil {
					b.Fatal(result)
				}
			}
		})
	}
}
