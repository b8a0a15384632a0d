package files

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/events"
)

func TestResolve(t *testing.T) {
	scope := Scope{Home: "/home/u"}
	for name, want := range map[string]string{
		"~": "/home/u", "~/a/../b": "/home/u/b", "~x": "/d/~x", "a//b/": "/d/a/b", "../../..": "/", "/x/./y": "/x/y",
		"": "", "a\x00": "", strings.Repeat("a/", 3000): "",
	} {
		if got, refusal := scope.Resolve("/d", name); got != want || (refusal != nil) != (want == "") {
			t.Errorf("%.20q: got %q, %v; want %q", name, got, refusal, want)
		}
	}
	if _, refusal := scope.Resolve("", "a"); refusal == nil {
		t.Error("a relative path was resolved with no directory")
	}
}

func TestAdmits(t *testing.T) {
	scope := Scope{Read: []string{"/var/log/", ""}, Write: []string{"/w", "/w/named/.ssh", "/w/r/.git", "/etc"}, Hidden: []string{"/w/.qalsh"}}
	for want, paths := range map[[2]bool][]string{
		{false, false}: {"/var/logs", "/var/log/../x", "/", "w", "/w/.qalsh", "/w/.qalsh/keys"},
		{true, false}: {
			"/var/log", "/w/.bashrc", "/w/a/.SSH/authorized_keys", "/w/.config/fish/config.fish", "/w/p/.git", "/w/p/.git/config",
			"/w/r/.git/hooks/pre-commit", "/w/p/.git/modules/m/config", "/w/bare.git/hooks/x", "/w/named/.ssh/.profile", "/etc/profile.d/x.sh",
		},
		{true, true}: {"/w", "/w/.qalsh2", "/w/named/.ssh/config", "/w/src/hooks/config", "/w/p/.git/info/exclude", "/w/x.profile", "/w/.gitignore", "/etc/hosts"},
	} {
		for _, abs := range paths {
			if got := [2]bool{scope.Admits(abs, false) == nil, scope.Admits(abs, true) == nil}; got != want {
				t.Errorf("%s: read and write are %v, want %v", abs, got, want)
			}
		}
	}
	contains(t, scope.Admits("/x\ny", true).Message, `$'/x\ny'`, "writing is allowed under /w, ")
	scope.ReadOnly = true
	if refusal := scope.Admits("/w/f", true); refusal == nil || refusal.Code != events.CodeReadOnly || scope.Admits("/w/f", false) != nil {
		t.Errorf("read_only gave %v", refusal)
	}
}

func TestLinksWithinTheRootsWork(t *testing.T) {
	s := newSite(t)
	s.put("ro/f", "read me")
	s.link("rw/relative", "../ro/f")
	s.link("rw/absolute", s.abs("ro"))
	s.link("out/alias", "../ro")
	s.link("rw/roundabout", s.abs("out/alias/f"))
	for _, name := range []string{"rw/relative", "rw/absolute/f", "rw/roundabout"} {
		contains(t, s.succeeds(readOp(name)).Text, "read me")
	}
	s.link("rw/dangling", s.abs("rw/new/f"))
	s.succeeds(writeOp("rw/dangling", "made"))
	s.holds("rw/new/f", "made")
	s.link("rw/loop", "loop")
	s.fails(readOp("rw/loop"), "too many levels")
}

func TestLinksOutOfScopeAreRefused(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"out/f", "ro/f", "rw/.qalsh/key", "rw/.ssh/config", "rw/dotfiles/bashrc", "rw/policy.yaml", "rw/f"} {
		s.put(name, "old")
	}
	s.scope.Hidden = append(s.scope.Hidden, s.abs("rw/policy.yaml"), s.abs("rw/policy.json"), s.abs("rw/conf/x"))
	must(t, os.Link(s.abs("rw/policy.yaml"), s.abs("rw/hard")))
	for name, target := range map[string]string{
		"rw/file": "../out/f", "rw/folder": s.abs("out"), "rw/key": ".qalsh/key", "rw/here": ".", "rw/conf": "dotfiles",
		"rw/readable": "../ro/f", "rw/keys": ".ssh", "rw/.bashrc": "dotfiles/bashrc", "rw/profile": ".profile", "ro/writable": "../rw/f",
	} {
		s.link(name, target)
	}
	unreadable := []string{"rw/../out/f", "rw/file", "rw/folder/f", "rw/folder/new/f", "rw/key", "rw/here/.qalsh/new", "rw/here/policy.json", "rw/hard"}
	before := s.snapshot()
	for _, name := range unreadable {
		for _, op := range []events.FileOp{readOp(name), listOp(name), downloadOp(name)} {
			s.refuses(op, "reading is allowed under "+s.abs("ro")+", "+s.abs("rw"))
		}
	}
	for _, name := range append(unreadable, "rw/readable", "rw/keys/config", "rw/keys/new", "rw/dotfiles/bashrc", "rw/profile", "ro/writable") {
		for _, op := range writesTo(name) {
			s.refuses(op, s.abs(name), "writing is allowed under "+s.abs("rw"))
		}
		_, err := s.scope.Open(s.abs(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if refused, ok := errors.AsType[*RefusedError](err); !ok || strings.Contains(refused.Naming("$V").Message, s.abs(name)) {
			t.Errorf("Open %s: %v", name, err)
		}
	}
	for _, name := range []string{"rw/folder/f", "rw/keys/config", "rw/here/.qalsh/key", "rw/conf", "ro/f"} {
		s.refuses(deleteOp(name))
	}
	s.refuses(events.FileOp{Verb: events.FileUpload, Path: "rw", Name: ".profile"}, "protected")
	if s.snapshot() != before {
		t.Fatal("a refused operation changed something")
	}
}

func TestRefusalRevealsNothingOfTheOutside(t *testing.T) {
	s := newSite(t)
	s.put("out/f", "")
	s.put("out/d/f", "")
	s.put("rw/f", "")
	s.link("out/loop", "../rw/probe")
	s.scope.Hidden = []string{s.abs("out/d")}
	answers := map[string]bool{}
	for _, target := range []string{"f", "none", "f/x", "none/x", "d/f", "loop", "../out/../rw/f", "none/../../rw/f", ".ssh/x", strings.Repeat("n", 300)} {
		s.link("rw/probe", "../out/"+target)
		answers[s.refuses(readOp("rw/probe"))+s.refuses(writeOp("rw/probe", "x"))] = true
		must(t, os.Remove(s.abs("rw/probe")))
	}
	if len(answers) != 1 {
		t.Fatalf("the answers differ: %v", answers)
	}
}

func TestKindsOfRoot(t *testing.T) {
	s := newSite(t)
	s.put("out/f", "old")
	s.put("out/g", "old")
	s.link("alias", "out")
	s.link("rw/movable", "../out")

	s.scope = Scope{Write: []string{s.abs("alias")}}
	s.succeeds(editOp("alias/f", "old", "new"))
	if dir, err := s.scope.RealDir(s.abs("alias")); dir != s.abs("out") {
		t.Fatalf("RealDir gave %q, %v", dir, err)
	}
	s.succeeds(readOp("out/f"))
	s.refuses(deleteOp("alias"))

	s.scope = Scope{Write: []string{s.abs("out/f"), s.abs("none/root")}}
	s.succeeds(editOp("out/f", "new", "newer"))
	s.refuses(readOp("out/g"))
	s.fails(writeOp("none/root/f", "x"), "no such file")

	s.scope = Scope{Write: []string{s.abs("rw")}, Read: []string{s.abs("rw/movable")}}
	s.refuses(readOp("rw/movable/f"))

	s.scope = Scope{Write: []string{"/"}}
	s.succeeds(editOp("alias/f", "newer", "newest"))
	s.holds("out/f", "newest")
}

func TestProcUnderTheWidestRoot(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "")
	s.link("rw/environment", "/proc/self/environ")
	s.scope = Scope{Write: []string{"/"}}
	for _, name := range []string{
		"/proc/self/mem", "/proc/self/environ", "/proc/thread-self/environ", "/proc/self/fd", "/proc/self/fd/0",
		"/proc/self/root" + s.abs("rw/f"), "/proc/self/cwd", "/proc/self/exe", "rw/environment",
	} {
		s.refuses(readOp(name), "never in reach")
	}
	s.refuses(writeOp("/proc/self/comm", "x"), "never writable")
	for _, op := range []events.FileOp{readOp("/proc/self/status"), downloadOp("/proc/self/status")} {
		if result := s.succeeds(op); !strings.Contains(result.Text, "Pid:") || result.File.Hash != sum(result.Text) || result.File.Size != int64(len(result.Text)) {
			t.Errorf("%s gave %+v", op.Verb, result.File)
		}
	}
}

func TestOpenRealDirAndReadDir(t *testing.T) {
	s := newSite(t)
	s.put("rw/.qalsh/key", "")
	must(t, unix.Mkfifo(s.abs("rw/fifo"), 0o600))
	for _, step := range []struct {
		flag        int
		write, want string
	}{{os.O_TRUNC, "first", "first"}, {os.O_APPEND, "+", "first+"}, {os.O_TRUNC, "new", "new"}} {
		file, err := s.scope.Open(s.abs("rw/f"), os.O_WRONLY|os.O_CREATE|step.flag)
		must(t, err)
		_, err = file.WriteString(step.write)
		must(t, errors.Join(err, file.Close()))
		s.holds("rw/f", step.want)
	}
	if _, err := s.scope.Open(s.abs("rw/none/f"), os.O_WRONLY|os.O_CREATE); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder gave %v", err)
	}
	if _, err := s.scope.Open(s.abs("rw/fifo"), os.O_RDONLY); err == nil {
		t.Error("a FIFO was opened")
	}
	if _, err := s.scope.RealDir(s.abs("rw/f")); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("RealDir of a file gave %v", err)
	}
	if entries, err := s.scope.ReadDir(s.abs("rw")); len(entries) != 2 || entries[0].Name() != "f" || entries[1].Name() != "fifo" {
		t.Errorf("ReadDir gave %v, %v", entries, err)
	}
}

// A folder, and a file, keep changing places with links that lead out.
func TestLinkSwappedWhileOperationsRun(t *testing.T) {
	s := newSite(t)
	s.put("out/f", "old secret")
	s.put("out/secret", "")
	s.put("rw/d/f", "old")
	s.put("rw/f", "old")
	s.link("rw/d2", "../out")
	s.link("rw/f2", "../out/f")
	var swapping sync.WaitGroup
	stop := make(chan struct{})
	defer swapping.Wait()
	defer close(stop)
	swapping.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				for _, name := range []string{"rw/d", "rw/f"} {
					_ = unix.Renameat2(unix.AT_FDCWD, s.abs(name), unix.AT_FDCWD, s.abs(name+"2"), unix.RENAME_EXCHANGE)
				}
			}
		}
	})
	for round, done, refused := 0, 0, 0; round < 40 || done < 50 || refused < 50; round++ {
		for _, name := range []string{"rw/d/f", "rw/f"} {
			for _, op := range append(writesTo(name), readOp(name), downloadOp(name), listOp("rw/d"), deleteOp("rw/d/f"), writeOp("rw/d/new/f", "x")) {
				result := s.do(op)
				if strings.Contains(result.Text+result.Failure, "secret") {
					t.Fatalf("%s %s revealed %+v", op.Verb, op.Path, result)
				}
				if result.Refusal != nil {
					refused++
				} else if result.File != nil {
					done++
				}
			}
			if file, err := s.scope.Open(s.abs(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC); err == nil {
				must(t, file.Close())
			}
		}
		s.holds("out/f", "old secret")
		s.hasOnly("out", "f", "secret")
	}
}
