package policy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestAnyCommandRulesNeedConfinement(t *testing.T) {
	strict := func(rule string) string { return "\nallowed_commands: [" + rule + "]" }
	loose := func(pattern string) string { return "\nallow_commands: ['" + pattern + "']" }
	for _, source := range []string{
		loose("*"), loose("* --help"), loose("*status*"), loose("/*"), loose("/usr/bin/*"), loose("s*"), loose("sh"), loose("sh -c *"),
		loose("python3 *"), loose("python3.12 -u scripts/*"), loose("find /var/log *"), loose("git *"), loose("git diff*"), loose("git -C /a *"),
		loose("env *"), loose("sudo -u app *"), loose("timeout 5 *"), loose("nice sudo tar -tf *"), loose("xargs sh -c"), loose("watch ls *"),
		loose("sed -n *"), loose("awk *"), loose("make test *"), loose("docker run *"), loose("docker compose *"), loose("ssh host *"),
		loose("psql shop"), loose("sudo -i"), loose("runuser app *"), loose("perl -e 1 *"), loose("cd /a && bash *"),
		strict("[bash]"), strict("[/usr/bin/env]"), strict("[git, pull]"), strict("[bash, -s, x]"), strict("{argv: [sh], exact: true, stdin: true}"),
		strict("{argv: [find], flags: {-exec: '*'}}"), strict("{argv: [tar], operands: ['*']}"), strict("{argv: [python3], operands: [{path: read}]}"),
		strict("{argv: [sed, -n], operands: ['*']}"), strict("{argv: [sudo], operands: [sh], stdin: true}"), strict("{argv: [sort], flags: {--compress-program: '*'}}"),
		strict("{argv: [make, test], exact: true}") + "\nworkdir: /srv/app\nfiles: {write: [/srv]}",
	} {
		fails(t, "p.yaml", source, 2, "any command", "run_as", "sandbox: strict", "sandbox: off")
		for _, cure := range []string{"sandbox: strict", "sandbox: off", "run_as: " + anotherUser()} {
			if !slices.ContainsFunc(load(t, cure+source).Check(), func(f Finding) bool { return f.AnyCommand && f.Line == 2 }) {
				t.Errorf("check misses %s", source)
			}
		}
	}
	for _, source := range []string{
		loose("ls*"), loose("docker ps*"), loose("docker compose ps *"), loose("systemctl status *"), loose("git status*"), loose("git -C /a log *"),
		loose("cd /srv/app && git pull"), loose("sort *"), loose("python3 --version"), loose("python3 app.py*"), loose("env"), loose("crontab -l"),
		loose("sudo -n systemctl restart nginx"), loose("/opt/no-such-folder/*"), loose("ssh host uptime"), loose("sudo -l"),
		strict("[python3, scripts/status.py]"), strict("[sh, -c, 'echo hi']"), strict("[python3, -c, pass]"), strict("[timeout, 5, ./x.sh]"),
		strict("{argv: [find], flags: {-name: '*'}, operands: [{path: read}]}"), strict("{argv: [make, test], exact: true}"),
		strict("{argv: [python3], operands: [a.py, b.py]}"),
	} {
		load(t, source)
	}
	me := load(t, oneRule).user.Name
	if _, err := Parse("p.yaml", []byte("run_as: "+me+loose("*")), Host{}); err == nil {
		t.Error("the daemon's own user passed for another")
	}
}

func TestWritingMustNotWidenTheMenu(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/app/scripts/x.sh", "", 0o700)
	must(t, os.Mkdir(dir+"/bin", 0o700))
	must(t, os.Symlink(dir+"/app/scripts/x.sh", dir+"/bin/tool"))
	must(t, os.Symlink(dir+"/app", dir+"/link"))
	policy := func(rule, root string) string {
		return strings.ReplaceAll(rule+"\nfiles: {write: ["+root+"]}\nworkdir: T/app\npath: T/bin:/usr/bin\nsandbox: off\n", "T/", dir+"/")
	}
	for _, root := range []string{"/", "/usr", "T/bin", "T/bin/uptime"} {
		fails(t, "p.yaml", policy("allowed_commands: [[uptime]]", root), 2, "on path")
	}
	for _, rule := range []string{
		"allowed_commands: [[python3, scripts/x.py]]", "allowed_commands: [[./scripts/x.sh]]", "allowed_commands: [[tool]]",
		"allowed_commands: [[sudo, -n, bash, T/link/scripts/x.sh]]", "allow_commands: ['T/app/*']", "allow_commands: ['cd scripts && ./x.sh']",
		"allowed_commands: [{argv: [sh], operands: [scripts/x.sh]}]",
	} {
		for _, root := range []string{"T/app", "T/app/scripts", "T/link/scripts"} {
			fails(t, "p.yaml", policy(rule, root), 1, "covers the folder of")
		}
		load(t, policy(rule, "T/uploads"))
		load(t, policy(rule, "T/app")+"read_only: true")
	}
	load(t, policy("allow_commands: ['*']", "/"))
	fails(t, "p.yaml", "sandbox: strict\nfiles: {write: [/srv/w]}\nnotify: [[sh, /srv/w/page.sh]]", 3, "notify runs as the daemon's user")
	fails(t, "p.yaml", policy("allow_commands: [{pattern: '*', approval_mode: manual}, 'ls *']", "/"), 2, "on path")
}

func TestCheck(t *testing.T) {
	p := load(t, `allowed_commands:
  - {argv: [sudo, -n, id], exact: true}
  - [no-such-program]
  - [rm, -rf]
  - [echo, "a|b"]
  - [ls, "*"]
  - [git status]
  - [sh, /no/such/script.sh]
  - {argv: [id], cost_cents: 101}
  - {argv: [cat], operands: [{path: read}]}
  - [rm, -i]
  - [ls]
allow_commands:
  - "ls > /tmp/x"
  - "TZ=UTC date"
  - "cd *"
  - "cp *"
  - "env rm -rf /a"
  - "cd /usr && ls"
deny_commands: ["rm -rf *", ls]
allow_env: [LD_PRELOAD]
`)
	got := map[int]string{}
	for _, finding := range p.Check() {
		got[finding.Line] += finding.Message
	}
	want := map[int]string{
		2: "run_as", 3: "not on path", 4: "`rm -rf *` on line 20", 5: "metacharacter", 6: "literal", 7: "commas", 8: "no script", 9: "max_cost_cents",
		10: "files allows none", 14: "redirections", 15: "assignments", 16: "built in", 17: "overwrite", 18: "deny pattern", 19: "deny pattern", 21: "LD_PRELOAD",
	}
	for line, part := range want {
		holds(t, got[line], part)
	}
	if len(got) != len(want) {
		t.Errorf("findings: %v", got)
	}
}
